"""A synthetic gallery of any size, with no vectors: visitors who come once, and a few regulars."""

import time

from fedprompt.identity.limits import SIGHTINGS_PER_CAMERA

REGULARS = 10  # people 1 to 10, who have a fifth of the sightings
CAMERAS = 4  # a visitor passes each once
DAYS = 6  # that they span at most, up to now

_ONE_IN = CAMERAS + 1
_KEPT_ROUNDS = SIGHTINGS_PER_CAMERA * CAMERAS


def crowd(database, sightings, jpeg=b"crop"):
    """Fill it, and give the visitors' numbers. Doubts pair people off, the regulars first."""
    visits, apart_s = sightings // _ONE_IN, min(DAYS * 86_400 / sightings, 60)
    count_to = "WITH RECURSIVE up(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM up WHERE n + 1 < ?1)"
    with database.transaction():
        database.run(
            f"{count_to} INSERT INTO people (fleet_id) SELECT lower(hex(randomblob(8))) FROM up",
            REGULARS + visits,
        )
        # Each visit is followed by one sighting of a regular, and no two overlap.
        database.run(
            f"""{count_to}, seen AS (
                SELECT n, n / {_ONE_IN} AS visit, n % {_ONE_IN} AS step, ?2 + n * ?3 AS at FROM up)
            INSERT INTO sightings (key, person, camera, stored_at, start_at, end_at, is_kept)
            SELECT random() & ((1 << 62) - 1),
                iif(step < {CAMERAS}, {REGULARS} + 1 + visit, 1 + visit % {REGULARS}),
                'cam' || iif(step < {CAMERAS}, step, visit / {REGULARS} % {CAMERAS}),
                at, at, at + 4,
                step < {CAMERAS} OR visit >= ?1 / {_ONE_IN} - {REGULARS * _KEPT_ROUNDS}
            FROM seen""",
            *(sightings, time.time() - sightings * apart_s, apart_s),
        )
        database.run(
            "INSERT INTO crops SELECT key, ? FROM sightings WHERE is_kept ORDER BY stored_at", jpeg
        )
        database.run(
            "INSERT INTO doubts (person, other, part, gain) "
            "SELECT number - 1, number, '[]', -1 + 1.0 / number FROM people WHERE number % 2 = 0"
        )
        database.set("reviewed_at_size", sightings)
    return range(REGULARS + 1, REGULARS + visits + 1)

"""What users have said of who is who, read back from a gallery."""

from collections import defaultdict
from dataclasses import dataclass

from fedprompt.identity.store.database import Database


@dataclass(frozen=True)
class Labels:
    """Sightings by their keys. Two people in `confirmed` may still be one, unless `different`."""

    confirmed: dict[int, int]  # each with its person's number
    different: list[tuple[set[int], set[int]]]  # none of the first is any of the second


def labels_of(database: Database) -> Labels:
    """Of the sightings that still have their crops, enrolments included."""
    with database.lock:
        confirmed = database.run("SELECT key, person FROM sightings WHERE is_kept AND is_confirmed")
        rows = database.run(
            "SELECT ruling, side, key FROM apart CROSS JOIN sightings ON key = sighting "
            "WHERE +is_kept"
        )
    rulings = defaultdict[int, tuple[set[int], set[int]]](lambda: (set(), set()))
    for ruling, side, key in rows:
        rulings[ruling][side].add(key)
    return Labels(dict(confirmed), [sides for sides in rulings.values() if all(sides)])

"""Who was seen together, and so cannot be one person. Times show most of it."""

from collections.abc import Collection, Iterable

from fedprompt.identity.connection import AMONG, listed
from fedprompt.identity.database import Database
from fedprompt.identity.sightings import Stored

# As `Stored.was_with`, for sightings a and b of this device.
_AT_ONCE = (
    "a.key != b.key AND +a.camera = +b.camera AND +a.device IS NULL AND +b.device IS NULL "
    "AND a.recording IS b.recording AND +a.start_at <= +b.end_at AND +b.start_at <= +a.end_at"
)


def people_with(database: Database, seen: Stored) -> set[int]:
    """The numbers of those whom its camera saw meanwhile."""
    query = (
        "SELECT person FROM sightings WHERE camera = ? AND end_at >= ? AND +start_at <= ? "
        "AND +device IS NULL AND recording IS ?"
    )
    return set(database.column(query, seen.camera, seen.start, seen.end, seen.recording))


def note_together(database: Database, seen: Stored, others: Iterable[Stored]) -> None:
    """On a caller's word."""
    for other in others:
        if not seen.was_with(other):
            database.run("INSERT INTO together VALUES (?, ?)", seen.key, other.key)


def clashes(database: Database, keys: Collection[int], person: int) -> list[int]:
    """The sightings of a person that were together with any of these."""
    queries = [
        f"SELECT b.key FROM sightings a, sightings b WHERE {_AT_ONCE} AND a.key",
        "SELECT b.key FROM together CROSS JOIN sightings b ON b.key = other WHERE sighting",
        "SELECT b.key FROM together CROSS JOIN sightings b ON b.key = sighting WHERE other",
    ]
    query = " UNION ".join(f"{start} {AMONG} AND b.person = ?" for start in queries)
    return database.column(query, *[listed(keys), person] * len(queries))


def pairs_among(database: Database, sightings: Collection[Stored]) -> list[tuple[int, int]]:
    """The keys of each two of them that were together."""
    keys = listed(seen.key for seen in sightings)
    query = f"SELECT * FROM together WHERE sighting {AMONG} AND +other {AMONG}"
    pairs = database.run(query, keys, keys)
    in_view: list[Stored] = []
    for seen in sorted(sightings, key=lambda seen: seen.start):
        in_view = [other for other in in_view if other.end >= seen.start]
        pairs += [(seen.key, other.key) for other in in_view if seen.was_with(other)]
        in_view.append(seen)
    return pairs

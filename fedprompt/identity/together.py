"""Who was seen together, and so cannot be one person. Times show most of it."""

from collections.abc import Collection, Iterable

from fedprompt.identity.connection import AMONG, listed
from fedprompt.identity.database import Database
from fedprompt.identity.sightings import Stored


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


def clashes(database: Database, sightings: Collection[Stored], person: int) -> set[int]:
    """The keys of a person's sightings that were together with any of these."""
    if not sightings:
        return set()
    keys = {seen.key for seen in sightings}
    meanwhile = database.where(
        "person = ? AND +device IS NULL AND +start_at <= ? AND +end_at >= ?",
        *(person, max(seen.end for seen in sightings), min(seen.start for seen in sightings)),
    )
    pairs = _at_once([*sightings, *(seen for seen in meanwhile if seen.key not in keys)])
    found = {b if a in keys else a for a, b in pairs if (a in keys) != (b in keys)}
    for ours, theirs in (("sighting", "other"), ("other", "sighting")):
        query = (
            f"SELECT key FROM together CROSS JOIN sightings ON key = {theirs} "
            f"WHERE {ours} {AMONG} AND person = ?"
        )
        found.update(database.column(query, listed(keys), person))
    return found


def pairs_among(database: Database, sightings: Collection[Stored]) -> list[tuple[int, int]]:
    """The keys of each two of them that were together."""
    keys = listed(seen.key for seen in sightings)
    query = f"SELECT * FROM together WHERE sighting {AMONG} AND +other {AMONG}"
    return database.run(query, keys, keys) + _at_once(sightings)


def _at_once(sightings: Iterable[Stored]) -> list[tuple[int, int]]:
    pairs = []
    in_view: list[Stored] = []
    for seen in sorted(sightings, key=lambda seen: seen.start):
        in_view = [other for other in in_view if other.end >= seen.start]
        pairs += [(seen.key, other.key) for other in in_view if seen.was_with(other)]
        in_view.append(seen)
    return pairs

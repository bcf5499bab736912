"""Storing what tracks did in zones and at lines."""

from collections.abc import Iterable

from fedprompt.identity.counting.visits import Passage
from fedprompt.identity.database import Database

_UNMATCHED = "SELECT kind, camera, name, start_at, end_at FROM unmatched_passages"


def store_passages(database: Database, key: int | None, passages: Iterable[Passage]) -> None:
    """They go with that sighting: to another person in a merge, and away with `forget`.

    A track that was too small or too hidden to get a person has None.
    """
    with database.transaction():
        for own in passages:
            if key is None:
                query = "INSERT INTO unmatched_passages VALUES (?, ?, ?, ?, ?, ?)"
                database.run(query, *own, database.clock.now())
            else:
                database.run(
                    "INSERT INTO passages SELECT key, ?, ?, ?, ? FROM sightings WHERE key = ?",
                    *(own.kind, own.name, own.start, own.end, key),
                )


def unmatched_between(database: Database, since: float, until: float) -> list[Passage]:
    rows = database.run(f"{_UNMATCHED} WHERE start_at >= ? AND start_at < ?", since, until)
    return list(map(Passage._make, rows))


def take_unmatched(database: Database, stored_before: float) -> list[Passage]:
    """They are deleted."""
    rows = database.run(f"{_UNMATCHED} WHERE stored_at < ?", stored_before)
    database.run("DELETE FROM unmatched_passages WHERE stored_at < ?", stored_before)
    return list(map(Passage._make, rows))

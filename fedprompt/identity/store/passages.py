"""Storing what tracks did in zones and at lines."""

from collections.abc import Sequence

from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import Passage


def store_passages(database: Database, key: int | None, passages: Sequence[Passage]) -> None:
    """Store a track's. They follow its sighting, even into `forget`.

    A stay that has gone on replaces what was stored of it. A track that was too small or too
    hidden to get a person has no key.
    """
    if key is None:
        return store_unmatched(database, passages)
    with database.transaction():
        for own in passages:
            database.run(
                "DELETE FROM passages WHERE sighting = ? AND kind = 'stay' AND kind = ? "
                "AND name = ? AND start_at <= ? AND end_at >= ?",
                *(key, own.kind, own.name, own.end, own.start),
            )
            database.run(
                "INSERT INTO passages SELECT key, ?, ?, ?, ? FROM sightings WHERE key = ? "
                "AND NOT (is_tallied AND key IN (SELECT sighting FROM filmed))",
                *(own.kind, own.name, own.start, own.end, key),
            )


def store_unmatched(
    database: Database, passages: Sequence[Passage], footage: int | None = None
) -> None:
    with database.transaction():
        for own in passages:
            query = "INSERT INTO unmatched_passages VALUES (?, ?, ?, ?, ?, ?, ?)"
            database.run(query, *own, database.clock.now(), footage)


def drop_unmatched_of(database: Database, footage: int, cameras: str = "") -> None:
    """Delete a file's, of the cameras whose names begin so."""
    query = "DELETE FROM unmatched_passages WHERE footage = ? AND instr(camera, ?) = 1"
    database.run(query, footage, cameras)

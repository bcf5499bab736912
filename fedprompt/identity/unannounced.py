"""Revisions that wait in the file for a device to report them, as any process may correct it."""

from collections.abc import Iterable
from dataclasses import replace

from fedprompt.identity.database import Database
from fedprompt.identity.sightings import Revision
from fedprompt.protocol.tracks import Person


def leave(database: Database, revisions: Iterable[Revision]) -> None:
    """A sighting that is corrected again meanwhile keeps the person whom listeners last knew."""
    for revision in revisions:
        previous = revision.previous
        query = "INSERT OR IGNORE INTO unannounced VALUES (?, ?, ?)"
        database.run(query, revision.sighting.key, previous.number, previous.fleet_id)


def take(database: Database) -> list[Revision]:
    """Each with the person that it has now, in order of time."""
    if not database.one("SELECT count(*) FROM unannounced"):
        return []
    with database.transaction():
        rows = database.run("SELECT sighting, number, fleet_id FROM unannounced")
        previous = {key: Person(number, fleet_id, None) for key, number, fleet_id in rows}
        sightings = sorted(database.sightings(previous).values(), key=lambda seen: seen.start)
        database.run("DELETE FROM unannounced")
    return [
        Revision(seen, previous[seen.key])
        for seen in sightings
        if replace(seen.person, name=None) != previous[seen.key]
    ]

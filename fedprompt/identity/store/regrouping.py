"""Moving sightings between people, in such a way that old numbers still lead somewhere."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store.cannot_link import are_apart, clashes
from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import WELL_SEEN, Person, Revision


def move(
    database: Database, sightings: Collection[SightingRecord], person: Person
) -> list[Revision]:
    """Give one person's sightings to another. If none is left, the old number leads on."""
    previous = next(iter(sightings)).person
    keys = listed(seen.key for seen in sightings)
    database.run(f"UPDATE sightings SET person = ? WHERE key {AMONG}", person.number, keys)
    database.run(f"UPDATE aliases SET person = ? WHERE sighting {AMONG}", person.number, keys)
    database.regrouped += previous.number, person.number
    _retire_if_empty(database, previous, person, min(sightings, key=lambda seen: seen.start).key)
    return [seen.revised(person, previous) for seen in sightings if seen.device is None]


def can_merge(database: Database, first: Person, second: Person, weighed: Collection[int]) -> bool:
    """Say whether a review may merge them.

    The review answers for the sightings that it has `weighed`, some of which may be leaving.
    """
    if _is_vouched_for(database, first) and _is_vouched_for(database, second):
        return False  # or confirmed sightings would be one person on nobody's word
    if are_apart(database, first, second):
        return False
    others = [seen for seen in database.sightings_of(first) if seen.key not in weighed]
    return not clashes(database, others, second.number, weighed)


def survivor_of(
    database: Database, people: Iterable[Person], preferred: Person | None = None
) -> Person:
    """Choose whose number stays in a merge: the named, else the preferred, else the older.

    One who was barely seen gives way, or a scrap would renumber all of someone's tracks.
    """

    def claim(person: Person) -> tuple[bool, bool, bool, int]:
        query = "SELECT total(crops_seen) FROM sightings WHERE person = ?"
        is_well_seen = database.one(query, person.number) >= WELL_SEEN
        return bool(person.name), person == preferred, is_well_seen, -person.number

    return max(people, key=claim)


def merge(
    database: Database, first: Person, second: Person, *, preferred: Person | None = None
) -> tuple[Person, list[Revision]]:
    """Make two people one, and return who survives."""
    keeper = survivor_of(database, (first, second), preferred)
    other = second if keeper == first else first
    if moving := database.where("person = ?", other.number):
        return keeper, move(database, moving, keeper)
    _retire_if_empty(database, other, keeper, None)
    return keeper, []


def leave_unannounced(database: Database, revisions: Iterable[Revision]) -> None:
    """Keep revisions for the device to report, as it may not be running.

    A sighting that is corrected again meanwhile keeps the person whom listeners last knew.
    """
    for own in revisions:
        assert own.previous
        query = "INSERT OR IGNORE INTO unannounced VALUES (?, ?, ?)"
        database.run(query, own.key, own.previous.number, own.previous.fleet_id)


def take_unannounced(database: Database) -> list[Revision]:
    """Remove the waiting revisions, and give each with its person now, in order of time."""
    if not database.one("SELECT count(*) FROM unannounced"):
        return []
    with database.transaction():
        rows = database.run("SELECT sighting, number, fleet_id FROM unannounced")
        previous = {key: Person(number, fleet_id, None) for key, number, fleet_id in rows}
        sightings = sorted(database.sightings(previous).values(), key=lambda seen: seen.start)
        database.run("DELETE FROM unannounced")
    return [
        seen.revised(seen.person, previous[seen.key])
        for seen in sightings
        if replace(seen.person, name=None) != previous[seen.key]
    ]


def _retire_if_empty(database: Database, old: Person, heir: Person, sighting: int | None) -> None:
    if not database.one("SELECT 1 FROM sightings WHERE person = ? LIMIT 1", old.number):
        _inherit_staff(database, old, heir)
        database.run("UPDATE aliases SET person = ? WHERE person = ?", heir.number, old.number)
        database.run("UPDATE apart SET person = ? WHERE person = ?", heir.number, old.number)
        query = "INSERT INTO aliases VALUES (?, ?, ?, ?)"
        database.run(query, old.number, old.fleet_id, heir.number, sighting)
        database.run("DELETE FROM people WHERE number = ?", old.number)


def _inherit_staff(database: Database, old: Person, heir: Person) -> None:
    database.run(
        "UPDATE people SET is_staff = 1 WHERE number = ? "
        "AND (SELECT is_staff FROM people WHERE number = ?)",
        *(heir.number, old.number),
    )


def _is_vouched_for(database: Database, person: Person) -> bool:
    query = "SELECT 1 FROM sightings WHERE person = ? AND is_confirmed LIMIT 1"
    return bool(person.name or database.one(query, person.number))

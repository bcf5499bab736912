"""Erasing a person from a gallery, and from copies of it in which people are grouped otherwise.

An erasure goes by sightings, which keep their keys wherever they are moved. Those keys and the
person's fleet ids stay as tombstones. They are random, and say nothing of anyone.
"""

import json
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import get_args

from fedprompt.identity.erasures import Audience
from fedprompt.identity.matching.sightings import new_fleet_id
from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.copies import drop_set_aside
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.outbox import erase_events
from fedprompt.protocol.events import Forgotten
from fedprompt.protocol.tracks import Person

# Settings: the turn of the last erasure whose event has gone out.
ANNOUNCED = {audience: f"erasures_told_to_{audience}" for audience in get_args(Audience)}

_ANNOUNCED_AT_ONCE = 100


@dataclass(frozen=True)
class Traces:
    """What leads to those who are forgotten."""

    keys: Collection[int]
    fleet_ids: Collection[str]
    name: str | None = None  # never stored, so it is known only while they are being forgotten


def notice_for(database: Database, person: Person) -> Forgotten:
    """Make the event, with all the ids that have been merged into theirs."""
    rows = database.run("SELECT number, fleet_id FROM aliases WHERE person = ?", person.number)
    return Forgotten(
        time=time.time(),
        person=person.number,
        fleet_id=person.fleet_id,
        former_people=tuple(sorted(number for number, _ in rows if number)),
        former_fleet_ids=tuple(sorted({fleet_id for _, fleet_id in rows if fleet_id})),
    )


def keys_of(database: Database, notice: Forgotten) -> list[int]:
    """With the copies that release 0.2 heard from its peers, which may be under a former id."""
    query = f"SELECT key FROM people CROSS JOIN sightings ON person = number WHERE fleet_id {AMONG}"
    return database.column(query, listed([notice.fleet_id, *notice.former_fleet_ids]))


def forget(database: Database, notice: Forgotten, traces: Traces) -> int:
    """Erase them, and leave the tombstones and the event. Return how many waiting events went."""
    with database.transaction(is_urgent=True):
        drop_set_aside(database)
        database.run(
            "INSERT INTO erasures (at, person, fleet_id, former) VALUES (?, ?, ?, ?)",
            *(notice.time, notice.person, notice.fleet_id),
            json.dumps([notice.former_people, notice.former_fleet_ids]),
        )
        turn = database.one("SELECT last_insert_rowid()")
        query = "INSERT OR IGNORE INTO erased SELECT value, ? FROM json_each(?)"
        database.run(query, turn, listed(traces.keys))
        query = "INSERT OR IGNORE INTO forgotten SELECT value, ?, 1 FROM json_each(?)"
        database.run(query, notice.time, listed(traces.fleet_ids))
        return _erase(database, traces)


def past_traces(database: Database) -> Traces:
    """Give those of everyone who was ever forgotten."""
    keys = database.column("SELECT sighting FROM erased")
    return Traces(keys, database.column("SELECT fleet_id FROM forgotten"))


def erase_in_copy(copy: Database, current: Database, traces: Traces) -> int:
    """Erase them from an earlier copy of a gallery, and return how many sightings went.

    A sighting of theirs that has expired since goes too. One that is now someone else's stays.
    """
    theirs = copy.column(
        "SELECT key FROM sightings WHERE person IN "
        f"(SELECT number FROM people WHERE name = ? OR fleet_id {AMONG} "
        f"UNION SELECT person FROM aliases WHERE fleet_id {AMONG})",
        *(traces.name, listed(traces.fleet_ids), listed(traces.fleet_ids)),
    )
    expired = set(theirs).difference(current.sightings(theirs), traces.keys)
    keys = [*traces.keys, *expired]
    with copy.transaction(is_urgent=True):
        count = len(copy.sightings(keys))
        _erase(copy, Traces(keys, traces.fleet_ids, traces.name))
    return count


def is_forgotten(database: Database, fleet_id: str) -> bool:
    return bool(database.one("SELECT 1 FROM forgotten WHERE fleet_id = ?", fleet_id))


def is_erased(database: Database, key: int) -> bool:
    return bool(database.one("SELECT 1 FROM erased WHERE sighting = ?", key))


def unannounced(database: Database, audience: Audience) -> dict[int, Forgotten]:
    turn = int(database.setting(ANNOUNCED[audience]) or 0)
    return notices_after(database, turn, _ANNOUNCED_AT_ONCE)


def mark_announced(database: Database, audience: Audience, turn: int) -> None:
    database.set(ANNOUNCED[audience], turn)


def notices_after(database: Database, turn: int, limit: int) -> dict[int, Forgotten]:
    """Give the events of later erasures, by their turns."""
    rows = database.run("SELECT * FROM erasures WHERE turn > ? ORDER BY turn LIMIT ?", turn, limit)
    notices = {}
    for own, at, person, fleet_id, former in rows:
        people, fleet_ids = map(tuple, json.loads(former))
        notices[own] = Forgotten(
            time=at,
            person=person,
            fleet_id=fleet_id,
            former_people=people,
            former_fleet_ids=fleet_ids,
        )
    return notices


def drop_if_unseen(database: Database, numbers: Iterable[int]) -> None:
    database.run(
        f"DELETE FROM people WHERE number {AMONG} "
        "AND NOT EXISTS (SELECT 1 FROM sightings WHERE person = number)",
        listed(numbers),
    )


def _erase(database: Database, traces: Traces) -> int:
    """Whoever is left of a person with one of those fleet ids stays, as a nameless stranger."""
    query = f"SELECT DISTINCT person FROM sightings WHERE key {AMONG}"
    bereft = database.column(query, listed(traces.keys))
    database.delete(traces.keys)
    query = f"SELECT number FROM people WHERE fleet_id {AMONG}"
    theirs = database.column(query, listed(traces.fleet_ids))
    drop_if_unseen(database, bereft + theirs)
    for number in theirs:
        query = "UPDATE people SET fleet_id = ?, name = NULL, is_staff = 0 WHERE number = ?"
        database.run(query, new_fleet_id(), number)
    database.run(f"DELETE FROM aliases WHERE fleet_id {AMONG}", listed(traces.fleet_ids))
    database.run("UPDATE people SET name = NULL WHERE name = ?", traces.name)
    return erase_events(database, traces.keys, traces.fleet_ids, traces.name)

"""Forgetting people, here and on other devices' word."""

import time
from collections.abc import Iterable

from fedprompt.identity.actors import acting
from fedprompt.identity.limits import MAX_HEARD_ERASURES
from fedprompt.identity.matching.sightings import new_fleet_id
from fedprompt.identity.store import audit
from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.copies import drop_set_aside
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.outbox import erase_events_of
from fedprompt.protocol.tracks import Erasure


def forget(database: Database, number: int) -> Erasure:
    """Delete a person with their sightings, crops, vectors and queued events.

    Their fleet ids stay as tombstones, so that a device that is away erases them later.
    """
    with database.transaction(is_urgent=True):
        person = database.numbered(number)
        drop_set_aside(database)
        former = former_fleet_ids(database, [person.fleet_id])
        keys = database.column("SELECT key FROM sightings WHERE person = ?", person.number)
        database.run("DELETE FROM people WHERE number = ?", person.number)
        for fleet_id in (*former, person.fleet_id):
            database.run("REPLACE INTO forgotten VALUES (?, ?, 1)", fleet_id, time.time())
        erase_events_of(database, [*former, person.fleet_id])
        shared = _erase(database, former)  # other devices' sightings may still be under those
        audit.record(database, "forget", person.number)
    return Erasure(shared.keys.union(keys), shared.people | {person.number})


def former_fleet_ids(database: Database, fleet_ids: Iterable[str]) -> list[str]:
    """List the fleet ids that have been merged into these."""
    query = (
        "SELECT aliases.fleet_id FROM people CROSS JOIN aliases ON person = people.number "
        f"WHERE people.fleet_id {AMONG} AND +aliases.fleet_id IS NOT NULL"
    )
    return database.column(query, listed(fleet_ids))


def forgotten(database: Database, limit: int = -1) -> list[str]:
    """Fleet ids that were forgotten here or elsewhere, the newest first."""
    return database.column("SELECT fleet_id FROM forgotten ORDER BY rowid DESC LIMIT ?", limit)


def forgotten_here(database: Database, after: int) -> tuple[list[str], int]:
    """List this device's own erasures since a row, and give the last row. No clock comes in."""
    with database.lock:
        query = "SELECT fleet_id FROM forgotten WHERE is_ours AND rowid > ?"
        return database.column(query, after), database.one("SELECT max(rowid) FROM forgotten") or 0


def is_forgotten(database: Database, fleet_id: str) -> bool:
    return bool(database.one("SELECT 1 FROM forgotten WHERE fleet_id = ?", fleet_id))


def follow_forgetting(database: Database, fleet_ids: Iterable[str]) -> Erasure:
    """Apply other devices' erasures.

    An unknown id is recorded too, as its sightings may be yet to come.
    """
    fleet_ids = list(fleet_ids)
    with database.transaction(is_urgent=True):
        query = (
            "SELECT people.fleet_id FROM aliases JOIN people ON person = people.number "
            f"WHERE aliases.fleet_id {AMONG}"
        )
        fleet_ids += database.column(query, listed(fleet_ids))  # what they have been merged into
        fleet_ids += former_fleet_ids(database, fleet_ids)
        query = "INSERT OR IGNORE INTO forgotten SELECT value, ?, 0 FROM json_each(?)"
        database.run(query, time.time(), listed(fleet_ids))
        if database.one("SELECT changes()"):
            database.run(
                "DELETE FROM forgotten WHERE rowid IN (SELECT rowid FROM forgotten "
                "WHERE NOT is_ours ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                MAX_HEARD_ERASURES,
            )
        erase_events_of(database, fleet_ids)
        erasure = _erase(database, fleet_ids)
        with acting("fleet"):
            for number in sorted(erasure.people):
                audit.record(database, "forget", number)
        return erasure


def repeat_erasures(database: Database, rows: Iterable[tuple[str, float, bool]]) -> None:
    """Forget again in a backup, from the table `forgotten` of the gallery that it replaces."""
    query = (
        "SELECT number FROM people WHERE fleet_id = ?1 "
        "UNION SELECT person FROM aliases WHERE fleet_id = ?1"
    )
    for fleet_id, at, is_ours in rows:
        if is_forgotten(database, fleet_id):
            continue
        if not is_ours:
            follow_forgetting(database, [fleet_id])
            continue
        for number in database.column(query, fleet_id):
            forget(database, number)
        database.run("REPLACE INTO forgotten VALUES (?, ?, 1)", fleet_id, at)


def _erase(database: Database, fleet_ids: list[str]) -> Erasure:
    """Delete their tracks. Someone who is enrolled here stays, under a new fleet id."""
    query = f"SELECT number FROM people WHERE fleet_id {AMONG}"
    numbers = database.column(query, listed(fleet_ids))
    if numbers:
        drop_set_aside(database)
    query = f"SELECT key FROM sightings WHERE person {AMONG} AND +camera IS NOT NULL"
    database.delete(keys := database.column(query, listed(numbers)))
    for number in numbers:
        database.run("DELETE FROM people WHERE number = ? AND name IS NULL", number)
        database.run("UPDATE people SET fleet_id = ? WHERE number = ?", new_fleet_id(), number)
        # Or the same erasure, which is repeated, would strike them again.
        database.run("UPDATE aliases SET fleet_id = NULL WHERE person = ?", number)
    return Erasure(frozenset(keys), frozenset(numbers))

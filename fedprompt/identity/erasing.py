"""What leaves a gallery: people who are forgotten, and sightings that expire."""

import time
from collections.abc import Iterable

from fedprompt.identity import audit
from fedprompt.identity.connection import AMONG, listed
from fedprompt.identity.counting.tallies import tally_expiring
from fedprompt.identity.database import Database
from fedprompt.identity.limits import MAX_HEARD_ERASURES, MAX_HISTORY, MAX_SIGHTINGS
from fedprompt.identity.sightings import new_fleet_id


def forget(database: Database, number: int) -> None:
    """Every fleet id that they had is kept for good, as another device may be away for any time."""
    with database.transaction():
        person = database.numbered(number)
        former = former_fleet_ids(database, [person.fleet_id])
        database.run("DELETE FROM people WHERE number = ?", person.number)
        for fleet_id in (*former, person.fleet_id):
            database.run("REPLACE INTO forgotten VALUES (?, ?, 1)", fleet_id, time.time())
        _erase(database, former)  # other devices' sightings may still be under those
        audit.record(database, "forget", person.number)


def former_fleet_ids(database: Database, fleet_ids: Iterable[str]) -> list[str]:
    """Those that have been merged into these."""
    query = (
        "SELECT aliases.fleet_id FROM people CROSS JOIN aliases ON person = people.number "
        f"WHERE people.fleet_id {AMONG} AND +aliases.fleet_id IS NOT NULL"
    )
    return database.column(query, listed(fleet_ids))


def forgotten(database: Database, limit: int = -1) -> list[str]:
    """Fleet ids that were forgotten here or elsewhere, the newest first."""
    return database.column("SELECT fleet_id FROM forgotten ORDER BY rowid DESC LIMIT ?", limit)


def last_forgotten_row(database: Database) -> int:
    """It grows with each erasure, whatever the clock does."""
    return database.one("SELECT max(rowid) FROM forgotten") or 0


def forgotten_here(database: Database, *, after: int, through: int) -> list[str]:
    query = "SELECT fleet_id FROM forgotten WHERE is_ours AND rowid > ? AND rowid <= ?"
    return database.column(query, after, through)


def is_forgotten(database: Database, fleet_id: str) -> bool:
    return bool(database.one("SELECT 1 FROM forgotten WHERE fleet_id = ?", fleet_id))


def follow_forgetting(database: Database, fleet_ids: Iterable[str]) -> bool:
    """Apply other devices' erasures, and return whether anyone here was among them.

    An unknown id is recorded too, as its sightings may be yet to come.
    """
    fleet_ids = list(fleet_ids)
    with database.transaction():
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
        numbers = _erase(database, fleet_ids)
        with audit.acting("fleet"):
            for number in numbers:
                audit.record(database, "forget", number)
        return bool(numbers)


def expire(database: Database, *, trusts_clock: bool = False) -> None:
    now = time.time()
    with database.transaction():
        if trusts_clock:  # then it was set back, and these would outlive their retention
            database.run("UPDATE sightings SET stored_at = ?1 WHERE stored_at > ?1", now)
        _delete_before(database, now - database.retention_s)
        count = database.one("SELECT count(*) FROM sightings")
        for condition, limit in (("is_kept", MAX_SIGHTINGS), ("TRUE", MAX_HISTORY)):
            query = (
                f"SELECT stored_at FROM sightings WHERE +camera IS NOT NULL AND {condition} "
                "ORDER BY stored_at DESC LIMIT 1 OFFSET ?"
            )
            if count > limit and (oldest := database.one(query, limit - 1)):
                _delete_before(database, oldest)
        database.run("DELETE FROM people WHERE number NOT IN (SELECT person FROM sightings)")


def _delete_before(database: Database, moment: float) -> None:
    tally_expiring(database, moment)
    database.run("DELETE FROM sightings WHERE stored_at < ? AND +camera IS NOT NULL", moment)


def _erase(database: Database, fleet_ids: list[str]) -> list[int]:
    """Someone who is enrolled here stays, under a new fleet id. Return the numbers of all."""
    query = f"SELECT number FROM people WHERE fleet_id {AMONG}"
    numbers = database.column(query, listed(fleet_ids))
    for number in numbers:
        database.run("DELETE FROM sightings WHERE person = ? AND +camera IS NOT NULL", number)
        database.run("DELETE FROM people WHERE number = ? AND name IS NULL", number)
        database.run("UPDATE people SET fleet_id = ? WHERE number = ?", new_fleet_id(), number)
        # Or the same erasure, which is repeated, would strike them again.
        database.run("UPDATE aliases SET fleet_id = NULL WHERE person = ?", number)
    return numbers

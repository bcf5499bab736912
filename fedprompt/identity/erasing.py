"""What leaves a gallery: people who are forgotten, and sightings that expire."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from fedprompt.identity import audit
from fedprompt.identity.connection import AMONG, listed
from fedprompt.identity.counting.tallies import tally_expiring
from fedprompt.identity.database import Database
from fedprompt.identity.limits import MAX_HEARD_ERASURES, MAX_HISTORY, MAX_SIGHTINGS
from fedprompt.identity.outbox import erase_events_of, expire_events
from fedprompt.identity.set_aside import drop_set_aside, expire_set_aside
from fedprompt.identity.sightings import new_fleet_id

AfterBatch = Callable[[Sequence[int]], object]

_AT_ONCE = 100  # sightings in a transaction
_TALLIED_AT_ONCE = 1000
_AHEAD_S = 60.0
_PAUSE_S = 0.005  # a process that waits for the file only looks now and then


def forget(database: Database, number: int) -> None:
    """Every fleet id that they had is kept for good, as another device may be away for any time."""
    with database.transaction(is_urgent=True):
        person = database.numbered(number)
        drop_set_aside(database)
        former = former_fleet_ids(database, [person.fleet_id])
        database.run("DELETE FROM people WHERE number = ?", person.number)
        for fleet_id in (*former, person.fleet_id):
            database.run("REPLACE INTO forgotten VALUES (?, ?, 1)", fleet_id, time.time())
        erase_events_of(database, [*former, person.fleet_id])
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
        numbers = _erase(database, fleet_ids)
        with audit.acting("fleet"):
            for number in numbers:
                audit.record(database, "forget", number)
        return bool(numbers)


def repeat_erasures(database: Database, rows: Iterable[tuple[str, float, bool]]) -> None:
    """On a backup, from the table `forgotten` of the gallery that it is to replace."""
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


def _let_others_in(_: Sequence[int]) -> None:
    time.sleep(_PAUSE_S)


def expire(database: Database, after_batch: AfterBatch = _let_others_in) -> None:
    """In small transactions, each of which fits the reserve. `after_batch` gets its keys."""
    database.clock.check()
    now = database.clock.now()
    # Earlier releases went by the time of day, so theirs may lie ahead.
    ahead = "SELECT key FROM sightings WHERE stored_at > ? LIMIT ?"
    while keys := database.column(ahead, now + _AHEAD_S, _AT_ONCE):
        with database.transaction(is_urgent=True):
            database.run(f"UPDATE sightings SET stored_at = ? WHERE key {AMONG}", now, listed(keys))
    cutoff = max([now - database.retention_s, *_over_the_limits(database)])
    expire_set_aside(database, cutoff)
    expire_events(database)
    moment = -math.inf
    while moment < cutoff:
        moment = min(_after_oldest(database, _TALLIED_AT_ONCE), cutoff)
        _delete_before(database, moment, after_batch)
    # Deleting another device's sightings leaves their people.
    alone = "SELECT number FROM people WHERE number NOT IN (SELECT person FROM sightings) LIMIT ?"
    while numbers := database.column(alone, _AT_ONCE):
        with database.transaction(is_urgent=True):
            _delete_if_unseen(database, numbers)


def _over_the_limits(database: Database) -> Iterator[float]:
    """For each limit that is passed, the time of the oldest sighting within it."""
    count = database.one("SELECT count(*) FROM sightings")
    for condition, limit in (("is_kept", MAX_SIGHTINGS), ("TRUE", MAX_HISTORY)):
        query = (
            f"SELECT stored_at FROM sightings WHERE +camera IS NOT NULL AND {condition} "
            "ORDER BY stored_at DESC LIMIT 1 OFFSET ?"
        )
        if count > limit and (oldest := database.one(query, limit - 1)):
            yield oldest


def _after_oldest(database: Database, count: int) -> float:
    query = (
        "SELECT stored_at FROM sightings WHERE +camera IS NOT NULL "
        "ORDER BY stored_at LIMIT 1 OFFSET ?"
    )
    last = database.one(query, count - 1)
    return math.inf if last is None else math.nextafter(last, math.inf)


def _delete_before(database: Database, moment: float, after_batch: AfterBatch) -> None:
    with database.transaction(is_urgent=True):
        tally_expiring(database, moment)
        keys = _delete_batch(database, moment)
    while keys:
        after_batch(keys)
        with database.transaction(is_urgent=True):
            keys = _delete_batch(database, moment)


def _delete_batch(database: Database, moment: float) -> list[int]:
    query = "SELECT key, person FROM sightings WHERE stored_at < ? AND +camera IS NOT NULL LIMIT ?"
    people = dict(database.run(query, moment, _AT_ONCE))
    database.delete(people)
    _delete_if_unseen(database, people.values())
    return list(people)


def _delete_if_unseen(database: Database, numbers: Iterable[int]) -> None:
    database.run(
        f"DELETE FROM people WHERE number {AMONG} "
        "AND NOT EXISTS (SELECT 1 FROM sightings WHERE person = number)",
        listed(numbers),
    )


def _erase(database: Database, fleet_ids: list[str]) -> list[int]:
    """Someone who is enrolled here stays, under a new fleet id. Return the numbers of all."""
    query = f"SELECT number FROM people WHERE fleet_id {AMONG}"
    numbers = database.column(query, listed(fleet_ids))
    if numbers:
        drop_set_aside(database)
    for number in numbers:
        database.run("DELETE FROM sightings WHERE person = ? AND +camera IS NOT NULL", number)
        database.run("DELETE FROM people WHERE number = ? AND name IS NULL", number)
        database.run("UPDATE people SET fleet_id = ? WHERE number = ?", new_fleet_id(), number)
        # Or the same erasure, which is repeated, would strike them again.
        database.run("UPDATE aliases SET fleet_id = NULL WHERE person = ?", number)
    return numbers

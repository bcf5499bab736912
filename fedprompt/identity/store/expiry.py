"""Deleting what has outlived the retention period, or no longer fits the gallery's limits."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from fedprompt.identity.limits import MAX_HISTORY, MAX_SIGHTINGS
from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.copies import expire_set_aside
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.outbox import expire_events
from fedprompt.identity.store.tallies import tally_expiring

AfterBatch = Callable[[Sequence[int]], object]

_AT_ONCE = 100  # sightings in a transaction
_TALLIED_AT_ONCE = 1000
_AHEAD_S = 60.0


def expire(database: Database, after_batch: AfterBatch = lambda _: None) -> None:
    """Delete in small transactions, each of which fits the reserve. `after_batch` gets its keys."""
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
    with database.tallying, database.transaction(is_urgent=True):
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

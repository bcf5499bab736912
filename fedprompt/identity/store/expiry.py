"""Deleting what has outlived the retention period, or no longer fits the gallery's limits."""

import logging
import math
from collections.abc import Callable, Sequence

from fedprompt.identity.limits import MAX_HISTORY, MAX_SIGHTINGS
from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.copies import drop_abandoned_backup, expire_set_aside
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.erasing import drop_if_unseen
from fedprompt.identity.store.outbox import expire_events
from fedprompt.identity.store.outputs import backups
from fedprompt.identity.store.shrinking import UNNAMED
from fedprompt.identity.store.spool import keep_unsent_passages
from fedprompt.identity.store.tallies import tally_expiring

log = logging.getLogger(__name__)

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
    cutoff = now - database.retention_s
    expire_set_aside(database, cutoff)
    for backup in backups(database):
        drop_abandoned_backup(backup)
    expire_events(database)
    _delete_until(database, cutoff, "TRUE", after_batch)
    _hold_to_limits(database, now, after_batch)
    alone = "SELECT number FROM people WHERE number NOT IN (SELECT person FROM sightings) LIMIT ?"
    while numbers := database.column(alone, _AT_ONCE):
        with database.transaction(is_urgent=True):
            drop_if_unseen(database, numbers)


def _hold_to_limits(database: Database, now: float, after_batch: AfterBatch) -> None:
    """The oldest sightings lose their crops, and later go early. Named people keep their newest."""
    count = database.one("SELECT count(*) FROM sightings")
    if count > MAX_SIGHTINGS:
        beyond = database.column(
            f"SELECT key FROM sightings WHERE is_kept AND +camera IS NOT NULL AND {UNNAMED} "
            "ORDER BY stored_at LIMIT max((SELECT count(*) FROM sightings WHERE is_kept) - ?, 0)",
            MAX_SIGHTINGS,
        )
        for start in range(0, len(beyond), _AT_ONCE):
            with database.transaction(is_urgent=True):
                database.make_history(keys := beyond[start : start + _AT_ONCE])
            after_batch(keys)
    if count > MAX_HISTORY:
        query = "SELECT stored_at FROM sightings ORDER BY stored_at LIMIT 1 OFFSET ?"
        oldest = database.one(query, count - MAX_HISTORY)
        _delete_until(database, oldest, f"(NOT is_kept OR {UNNAMED})", after_batch)
        is_news = database.shortfall is None
        database.shortfall = (
            f"{database.path} holds {MAX_HISTORY:,} sightings at most, so it keeps only "
            f"{(now - oldest) / 3600:.0f} hours of them. Give a --retention that is shorter."
        )
        if is_news:
            log.warning("%s", database.shortfall)
    elif count < MAX_HISTORY:
        database.shortfall = None


def _delete_until(database: Database, cutoff: float, which: str, after_batch: AfterBatch) -> None:
    """Tally what was stored before a time, and delete those of it that a piece of SQL selects."""
    query = (
        "SELECT stored_at FROM sightings WHERE stored_at >= ? AND +camera IS NOT NULL "
        "ORDER BY stored_at LIMIT 1 OFFSET ?"
    )
    moment = -math.inf
    while moment < cutoff:
        last = database.one(query, moment, _TALLIED_AT_ONCE - 1)
        moment = cutoff if last is None else min(math.nextafter(last, math.inf), cutoff)
        with database.tallying, database.transaction(is_urgent=True):
            if database.site:  # which keeps the counts
                keep_unsent_passages(database, moment)
            else:
                tally_expiring(database, moment)
            keys = _delete_batch(database, moment, which)
        while keys:
            after_batch(keys)
            with database.transaction(is_urgent=True):
                keys = _delete_batch(database, moment, which)


def _delete_batch(database: Database, moment: float, which: str) -> list[int]:
    query = (
        "SELECT key, person FROM sightings "
        f"WHERE stored_at < ? AND +camera IS NOT NULL AND {which} LIMIT ?"
    )
    people = dict(database.run(query, moment, _AT_ONCE))
    database.delete(people)
    drop_if_unseen(database, people.values())
    return list(people)

"""Giving a gallery's unused pages back to the disk, and holding it to a size."""

import logging
from collections.abc import Iterator

from fedprompt.identity.store.database import Database

log = logging.getLogger(__name__)

UNNAMED = "+person NOT IN (SELECT number FROM people WHERE name IS NOT NULL)"

_PAGES_AT_ONCE = 1024
_SIGHTINGS_AT_ONCE = 50
_SPARE_SHARE = 0.02  # of the pages may stay unused, as new sightings will soon fill them
_SHARE_TO_REWRITE = 0.25


def used_bytes(database: Database) -> int:
    with database.lock:
        pages = database.one("PRAGMA page_count") - database.one("PRAGMA freelist_count")
        return pages * database.one("PRAGMA page_size")


def shrinking(database: Database, *, rewrite_up_to: float) -> Iterator[None]:
    """It yields after each small transaction.

    A file of the first release must be rewritten once before it can shrink. That holds the lock
    throughout, so it is done only if no more than `rewrite_up_to` bytes are in use.
    """
    if not database.one("PRAGMA auto_vacuum"):
        _rewrite_if_worthwhile(database, rewrite_up_to)
        return
    spare = 0 if database.reserve.is_tight else _SPARE_SHARE * database.one("PRAGMA page_count")
    while (unused := database.one("PRAGMA freelist_count")) > spare:
        with database.transaction(is_urgent=True):
            for _ in range(min(unused, _PAGES_AT_ONCE)):  # Python stops it after its first page
                database.run("PRAGMA incremental_vacuum(1)")
        yield


def shedding(database: Database, allowed_bytes: int) -> Iterator[list[int]]:
    """The oldest sightings become history until the rest fit. It yields each batch's keys.

    Those of named people go last, as they are then no longer recognised.
    """
    query = (
        "SELECT key FROM sightings WHERE is_kept AND +camera IS NOT NULL AND {} "
        "ORDER BY stored_at LIMIT ?"
    )
    while used_bytes(database) > allowed_bytes:
        keys = database.column(query.format(UNNAMED), _SIGHTINGS_AT_ONCE)
        if not (keys := keys or database.column(query.format("TRUE"), _SIGHTINGS_AT_ONCE)):
            return
        with database.transaction(is_urgent=True):
            database.make_history(keys)
        yield keys


def _rewrite_if_worthwhile(database: Database, up_to: float) -> None:
    with database.lock:
        used = used_bytes(database)
        share = database.one("PRAGMA freelist_count") / database.one("PRAGMA page_count")
        has_room = database.reserve.free > 2 * used + database.reserve.wanted  # copy and journal
        if share >= _SHARE_TO_REWRITE and used <= up_to and has_room:
            log.info("Gallery: rewriting %.0f MB once, so that its file can shrink", used / 1e6)
            database.commit()
            database.run("PRAGMA auto_vacuum = INCREMENTAL")
            database.run("PRAGMA temp_store = FILE")  # the copy may not fit in memory
            try:
                database.run("VACUUM")
            finally:
                database.run("PRAGMA temp_store = MEMORY")

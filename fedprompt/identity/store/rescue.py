"""Replacing a damaged gallery with a new one that holds the rows that can still be read."""

import logging
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path

from fedprompt.core.errors import StorageError, brief_list
from fedprompt.identity.limits import DEFAULT_RETENTION_S
from fedprompt.identity.store.connection import Setting
from fedprompt.identity.store.copies import (
    OLDEST,
    count_on_from,
    drop_orphans,
    oldest_track,
    opened_copy,
    scratch_beside,
    set_aside,
    tables_of,
)
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.reserve import Reserve, size_of
from fedprompt.identity.store.schema import STEPS

log = logging.getLogger(__name__)

_DAY_S = 86_400.0
# Names, enrolments and erasures never expire, so they are also read from the indexes that hold
# copies of them. An offset keeps SQLite from going back to the table.
_FROM_INDEXES = {
    "people": "people.rowid, fleet_id, names.name FROM people INDEXED BY sqlite_autoindex_people_1 "
    "LEFT JOIN (SELECT rowid AS own, name FROM people WHERE name > '' LIMIT -1 OFFSET 0) AS names "
    "ON own = people.rowid ORDER BY fleet_id",
    "sightings": "key, person, is_kept, start_at, end_at, camera, device, times.stored_at "
    "FROM sightings INDEXED BY by_person LEFT JOIN (SELECT key AS own, stored_at FROM sightings "
    "ORDER BY stored_at LIMIT -1 OFFSET 0) AS times ON own = key ORDER BY person",
    "forgotten": "fleet_id, 0 AS at, 1 AS is_ours FROM forgotten ORDER BY fleet_id",
}


def rescue(path: Path, settings: Mapping[str, Setting]) -> str:
    """Rescue the file, and say what became of it. `settings` are those known to be right."""
    if (free := Reserve(path).free) < size_of(path):
        raise StorageError(
            f"{path} is damaged, and rescuing it needs {(size_of(path) - free) / 1e6:.1f} MB "
            "more of free space. Make room, or restore a backup."
        )
    log.warning("%s is damaged. Rescuing what can be read of %.1f MB", path, size_of(path) / 1e6)
    with scratch_beside(path, "rescued") as rescued:
        with closing(sqlite3.connect(path)) as damaged:
            with suppress(sqlite3.Error):  # or a file that is cut short is refused whole
                damaged.execute("PRAGMA writable_schema = ON")
            with opened_copy(rescued, _version_of(damaged)) as copy, copy.transaction():
                broken = _copy_tables(damaged, copy)
        with opened_copy(rescued) as copy, copy.transaction():  # which upgrades it
            _make_consistent(copy, settings, has_lost_settings="settings" in broken)
            counts = copy.count("people"), copy.count("sightings")
        aside = set_aside(path, rescued, "damaged")
    outcome = (
        f"{path} was damaged, and is set aside as {aside.name}. "
        f"{counts[0]} people and {counts[1]} sightings were rescued. "
        + (
            f"Rows may be missing from: {brief_list(broken)}. If so, restore a backup."
            if broken
            else "Every row was read."
        )
    )
    log.warning("%s", outcome)
    return outcome


def _copy_tables(damaged: sqlite3.Connection, copy: Database) -> list[str]:
    """Return the tables that could not be read whole."""
    broken = []
    for table in tables_of(copy):
        copy.run(f"DELETE FROM {table}")  # a new file has settings already
        for query in _ways_to_read(table):
            with suppress(sqlite3.Error):
                rows = damaged.execute(f"SELECT {query}")
                names = [column[0] for column in rows.description]
                into = f"{table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
                for row in rows:
                    copy.run(f"INSERT OR IGNORE INTO {into}", *row)
                break
            broken.append(table)
    with suppress(sqlite3.Error):
        count_on_from(copy, damaged.execute("SELECT name, seq FROM sqlite_sequence").fetchall())
    return list(dict.fromkeys(broken))


def _ways_to_read(table: str) -> Iterator[str]:
    """A scan stops at a lost page, so the rows behind that are read from the other end."""
    has_rowids = not table.startswith("tallied_")
    for order in ("ASC", "DESC"):
        yield f"{'rowid, ' * has_rowids}* FROM {table} NOT INDEXED ORDER BY 1 {order}"
    if table in _FROM_INDEXES:
        yield _FROM_INDEXES[table]


def _make_consistent(
    copy: Database, settings: Mapping[str, Setting], *, has_lost_settings: bool
) -> None:
    # Sightings outlive the loss of their person's row.
    copy.run(
        "INSERT OR IGNORE INTO people (number, fleet_id) SELECT person, lower(hex(randomblob(8))) "
        "FROM sightings WHERE person NOT IN (SELECT number FROM people)"
    )
    drop_orphans(copy)
    for name, value in settings.items():
        copy.set(name, value)
    if has_lost_settings and copy.setting("clock") is None:
        copy.clock.resume()
    oldest = oldest_track(copy)
    span_s = copy.clock.now() - oldest
    if has_lost_settings and copy.setting("retention_s") is None and span_s > DEFAULT_RETENTION_S:
        days = int(span_s // _DAY_S) + 1
        copy.set("retention_s", days * _DAY_S)
        log.warning("The retention was lost. It is %d days until it is given again.", days)
    copy.set(OLDEST, oldest)


def _version_of(file: sqlite3.Connection) -> int:
    with suppress(sqlite3.Error):
        if 0 < (version := file.execute("PRAGMA user_version").fetchone()[0]) < len(STEPS):
            return version
    return len(STEPS)

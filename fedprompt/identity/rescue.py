"""Replacing a damaged gallery with a new one that holds all that can still be read."""

import logging
import shutil
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from fedprompt.core.errors import StorageError, brief_list
from fedprompt.core.files import writing
from fedprompt.identity.connection import BUSY_S, damage_flag, inode_of
from fedprompt.identity.copies import (
    count_on_from,
    drop_orphans,
    opened_copy,
    scratch_beside,
    tables_of,
)
from fedprompt.identity.database import Database
from fedprompt.identity.limits import DEFAULT_RETENTION_S
from fedprompt.identity.reserve import Reserve, size_of
from fedprompt.identity.salvage import Row, Salvage
from fedprompt.identity.schema import STEPS
from fedprompt.identity.set_aside import OLDEST, oldest_track, set_aside

log = logging.getLogger(__name__)

_DAY_S = 86_400.0
_PAGE = 4096  # bytes
_TABLE_PAGES = (b"\x05", b"\x0d")  # the first byte of one
_NOT_INDEXED: dict[str, Row] = {"forgotten": {"at": 0, "is_ours": 1}}  # yet needed


def rescue(path: Path, settings: Mapping[str, object] | None = None) -> str:
    """Say what became of it. `settings` stand in for any that are lost.

    Others may read the file meanwhile, and their writes wait.
    """
    inode = inode_of(path)
    with writing(path), FileLock(path.with_name(f".{path.name}.rescue-lock")):
        if inode_of(path) != inode:
            return f"{path} was damaged, and another process has rescued it."
        return _rescue(path, settings or {})


def _rescue(path: Path, settings: Mapping[str, object]) -> str:
    if (free := Reserve(path).free) < size_of(path):
        raise StorageError(
            f"{path} is damaged, and rescuing it needs {(size_of(path) - free) / 1e6:.1f} MB "
            "more of free space. Make room, or restore a backup."
        )
    log.warning("%s is damaged. Rescuing what can be read of %.1f MB", path, size_of(path) / 1e6)
    damage_flag(path).touch()
    with _readable(path) as damaged, scratch_beside(path, "rescued") as rescued:
        with opened_copy(rescued, _version_of(damaged)) as copy, copy.transaction():
            broken = _copy_rows(damaged, copy)
        with opened_copy(rescued) as copy, copy.transaction():  # which upgrades it
            _mend(copy, settings, has_lost_settings="settings" in broken)
            counts = [copy.one(f"SELECT count(*) FROM {name}") for name in ("people", "sightings")]
        aside = set_aside(path, rescued, "damaged")
    damage_flag(path).unlink(missing_ok=True)
    outcome = (
        f"{path} was damaged, and is set aside as {aside.name}. "
        f"{counts[0]} people and {counts[1]} sightings were rescued. "
        + (f"Rows may be missing from: {brief_list(broken)}." if broken else "Every row was read.")
    )
    log.warning("%s", outcome)
    return outcome


def _copy_rows(damaged: sqlite3.Connection, copy: Database) -> list[str]:
    """Return the tables that could not be read whole."""
    broken = []
    for table, columns in tables_of(copy).items():
        salvage = Salvage(damaged, table, columns)
        for found in salvage.rows():
            row = _NOT_INDEXED.get(table, {}) | found
            verb = "REPLACE" if table == "settings" else "IGNORE"  # a new file has some already
            names, marks = ", ".join(row), ", ".join("?" * len(row))
            with suppress(sqlite3.IntegrityError):
                copy.run(f"INSERT OR {verb} INTO {table} ({names}) VALUES ({marks})", *row.values())
        if not salvage.is_whole:
            broken.append(table)
    with suppress(sqlite3.Error):
        count_on_from(copy, damaged.execute("SELECT name, seq FROM sqlite_sequence").fetchall())
    return broken


def _mend(copy: Database, settings: Mapping[str, object], *, has_lost_settings: bool) -> None:
    copy.run("DELETE FROM crops WHERE jpeg IS NULL")
    copy.run("DELETE FROM settings WHERE value IS NULL")
    # Sightings outlive the loss of their person's row.
    copy.run(
        "INSERT OR IGNORE INTO people (number, fleet_id) SELECT person, lower(hex(randomblob(8))) "
        "FROM sightings WHERE person NOT IN (SELECT number FROM people)"
    )
    drop_orphans(copy)
    for name, value in settings.items():
        copy.run("INSERT OR IGNORE INTO settings VALUES (?, ?)", name, value)
    if has_lost_settings and copy.setting("clock") is None:
        copy.clock.resume()
    oldest = oldest_track(copy)
    span_s = copy.clock.now() - oldest
    if has_lost_settings and copy.setting("retention_s") is None and span_s > DEFAULT_RETENTION_S:
        days = int(span_s // _DAY_S) + 1
        copy.set("retention_s", days * _DAY_S)
        log.warning("The retention was lost. It is %d days until it is given again.", days)
    copy.set(OLDEST, oldest)


@contextmanager
def _readable(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(_connect(path)) as file:
        if _has_schema(file):
            _keep_writers_out(file, path)
            yield file
            return
    with scratch_beside(path, "patched") as patched:
        with writing(patched):
            patched.touch(0o600)
            shutil.copyfile(path, patched)
            _patch_schema(patched)
        with closing(_connect(patched)) as file:
            yield file


def _connect(path: Path) -> sqlite3.Connection:
    file = sqlite3.connect(path, BUSY_S, isolation_level=None)
    with suppress(sqlite3.Error):
        file.execute("PRAGMA writable_schema = ON")  # or a file that is cut short is refused whole
    return file


def _keep_writers_out(file: sqlite3.Connection, path: Path) -> None:
    try:
        file.execute("BEGIN IMMEDIATE")
    except sqlite3.Error as error:
        raise StorageError(f"{path} is damaged, and cannot be rescued yet: {error}.") from error


def _has_schema(file: sqlite3.Connection) -> bool:
    try:
        return bool(file.execute("SELECT sql FROM sqlite_master").fetchall())
    except sqlite3.OperationalError:  # it is locked, which says nothing of its schema
        return True
    except sqlite3.Error:
        return False


def _version_of(file: sqlite3.Connection) -> int:
    with suppress(sqlite3.Error):
        if 0 < (version := file.execute("PRAGMA user_version").fetchone()[0]) < len(STEPS):
            return version
    return len(STEPS)


def _patch_schema(path: Path) -> None:
    """Galleries that began in one format have their first tables on the same pages.

    So the pages that list them can be taken from an empty gallery.
    """
    with path.open("r+b") as file, scratch_beside(path, "empty") as empty:
        file.seek(_PAGE)
        began_as_first = file.read(1) in _TABLE_PAGES  # later ones have a map of pages here
        if began_as_first:
            with closing(sqlite3.connect(empty)) as first:
                first.executescript(f"{STEPS[0]}; PRAGMA user_version = 1")
        else:
            with opened_copy(empty):
                pass
        pages = bytearray(empty.read_bytes())
        pages[28:32] = bytes(4)  # its length in pages, which SQLite then takes from the file's
        for start in range(0, len(pages), _PAGE):
            page = pages[start : start + _PAGE]
            file.seek(start)
            if start == 0 or (b"CREATE " in page and b"CREATE " not in file.read(_PAGE)):
                file.seek(start)
                file.write(page)

"""Other files beside a gallery: a copy that is being filled, and the file that it has replaced.

One that is set aside shows people, so retention and `forget` apply to it.
"""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal, get_args

from fedprompt.core.files import flush_to_disk, open_private, writing
from fedprompt.identity.store.connection import AMONG, Connection, listed
from fedprompt.identity.store.database import Database

log = logging.getLogger(__name__)

Reason = Literal["damaged", "replaced"]

OLDEST = "set_aside_oldest"  # a setting: the `stored_at` of its oldest sighting

_BESIDE = ("writer", "reserve")


@contextmanager
def scratch_beside(path: Path, purpose: str) -> Iterator[Path]:
    """A free name in the same folder. Whatever has it after the block is deleted."""
    scratch = path.with_name(f".{path.name}.{purpose}")
    with writing(path):
        scratch.unlink(missing_ok=True)
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


def opened_copy(path: Path, version: int | None = None) -> closing[Database]:
    """Open or make a scratch file. It checks no references, so finish with `drop_orphans`."""
    return closing(Database(path, is_scratch=True, version=version))


def tables_of(file: Connection) -> dict[str, list[str]]:
    """List the tables, with their columns."""
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    return {
        table: file.column("SELECT name FROM pragma_table_info(?, 'main')", table)
        for table in file.column(query)
    }


def count_on_from(file: Connection, counters: list[tuple[str, int]]) -> None:
    """Take up another file's `sqlite_sequence`, so that no number is given out twice."""
    for name, last in counters:
        ours = file.one("SELECT seq FROM main.sqlite_sequence WHERE name = ?", name) or 0
        file.run("DELETE FROM main.sqlite_sequence WHERE name = ?", name)
        file.run("INSERT INTO main.sqlite_sequence VALUES (?, ?)", name, max(last, ours))


def drop_orphans(file: Connection) -> None:
    """Delete rows whose sighting or person is not there."""
    while orphans := file.run("PRAGMA main.foreign_key_check"):
        for table in {table for table, *_ in orphans}:
            rows = listed(rowid for own, rowid, *_ in orphans if own == table)
            file.run(f"DELETE FROM main.{table} WHERE rowid {AMONG}", rows)


def set_aside(path: Path, replacement: Path, reason: Reason) -> Path:
    """Replace a file, and return where it now is. A power cut leaves one of the two at `path`."""
    aside = path.with_name(f"{path.name}.{reason}")
    with writing(path):
        flush_to_disk(replacement)
        aside.unlink(missing_ok=True)
        if path.exists():
            try:
                os.link(path, aside)
            except OSError:  # FAT has no links
                path.replace(aside)
        path.with_name(f"{path.name}-journal").unlink(missing_ok=True)  # it is the old file's
        replacement.replace(path)
        flush_to_disk(path.parent)
    return aside


def oldest_track(database: Database) -> float:
    """The value for `OLDEST`."""
    query = "SELECT stored_at FROM sightings WHERE +camera IS NOT NULL ORDER BY stored_at LIMIT 1"
    return database.one(query) or database.clock.now()


def drop_set_aside(database: Database) -> None:
    for reason in get_args(Reason):
        if (aside := database.path.with_name(f"{database.path.name}.{reason}")).exists():
            with writing(aside):
                aside.unlink(missing_ok=True)
            log.info("Deleted %s, as someone in it has expired or is forgotten", aside)


def drop_abandoned_copies(database: Database) -> None:
    """Delete what a killed rescue or restore has left. Only the file's writer makes those."""
    for purpose in ("rescued", "restored", "patched"):
        with suppress(OSError):
            database.path.with_name(f".{database.path.name}.{purpose}").unlink()


@contextmanager
def partial_backup(target: Path) -> Iterator[Path]:
    """A scratch file that is locked, so that others can tell it from what a kill has left."""
    with scratch_beside(target, "partial") as scratch:
        with writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            descriptor = open_private(scratch, os.O_RDONLY | os.O_CREAT)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield scratch
        finally:
            os.close(descriptor)


def is_used_as_a_gallery(path: Path) -> bool:
    """Tell a gallery from a backup, by the files that its writer leaves beside it."""
    return any(os.path.lexists(path.with_name(f".{path.name}.{own}")) for own in _BESIDE)


def drop_abandoned_backup(target: Path) -> None:
    scratch = target.with_name(f".{target.name}.partial")
    with suppress(OSError), scratch.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        scratch.unlink()


def expire_set_aside(database: Database, stored_before: float) -> None:
    oldest = database.setting(OLDEST)
    if not isinstance(oldest, float) or oldest < stored_before:
        drop_set_aside(database)

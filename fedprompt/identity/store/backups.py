"""Copying a gallery that is in use, and putting a copy back."""

import logging
import shutil
import time
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from fedprompt.core.errors import DamagedError, FedPromptError
from fedprompt.core.files import flush_to_disk, open_private, read_bytes, write_atomically, writing
from fedprompt.identity.store import erasing, members
from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.copies import (
    OLDEST,
    count_on_from,
    drop_orphans,
    is_used_as_a_gallery,
    oldest_track,
    opened_copy,
    partial_backup,
    scratch_beside,
    set_aside,
    tables_of,
)
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.erasing import ANNOUNCED
from fedprompt.identity.store.expiry import expire
from fedprompt.identity.store.outputs import GALLERY_ID
from fedprompt.identity.store.rescue import rescue
from fedprompt.identity.store.schema import has_gallery_header

log = logging.getLogger(__name__)

_LARGE_TABLES = ("crops", "vectors")  # nearly all of the file
_SIGHTINGS_AT_ONCE = 50
_PAUSE_S = 0.002
_PROGRESS_EVERY_S = 10.0
_FILE = "file:"  # before a name, the setting in which a backup holds that file


def back_up(path: Path, target: Path, beside: Collection[str] = ()) -> tuple[int, int]:
    """Copy a gallery, and return the numbers of people and sightings.

    It only reads the file, and does so in the user's own process, as a device's sandbox may not
    reach the target. The copy is of one moment, near its end.
    SQLite's own backup would either start again at each write, or keep writers out throughout.
    So crops and vectors are copied a few at a time, and only the small tables at once.
    `beside` names small files of the gallery's folder, which the backup also holds.
    """
    check_target(target, path)
    with partial_backup(target) as scratch:
        with opened_copy(scratch) as copy:
            tables = [table for table in tables_of(copy) if table not in _LARGE_TABLES]
            copy.run("ATTACH ? AS live", f"{path.resolve().as_uri()}?mode=ro")
            try:
                copied = _copy_all_crops(copy)
                _take_snapshot(copy, tables, copied)
            except DamagedError as error:
                raise DamagedError(
                    f"{path} is damaged. Start its device, which rescues what can be read."
                ) from error
            copy.run("DETACH live")
            _unpack_snapshot(copy, tables)
            for file in map(path.with_name, beside):
                copy.set(_FILE + file.name, read_bytes(file) if file.exists() else None)
            counts = _counts(copy)
        with writing(target):
            flush_to_disk(scratch)
            scratch.replace(target)
            flush_to_disk(target.parent)
    return counts


def check_target(target: Path, path: Path) -> None:
    if target.is_dir():
        raise FedPromptError(f"{target} is a folder. Give the name of a file to write.")
    if target.resolve() == path.resolve():
        raise FedPromptError(f"{target} is the gallery itself. Give another file.")
    if target.exists() and not has_gallery_header(target):
        raise FedPromptError(f"{target} exists, and is not an earlier backup. Give another file.")
    if target.exists() and is_used_as_a_gallery(target.resolve()):
        raise FedPromptError(f"{target} is another gallery, and not a backup. Give another file.")


def check_backup(backup: Path, path: Path) -> None:
    if not backup.is_file() or not has_gallery_header(backup):
        raise FedPromptError(f"{backup} is not a gallery. Give a file from `gallery backup`.")
    if backup.resolve() == path.resolve():
        raise FedPromptError(f"{backup} is the gallery itself. Give a file from `gallery backup`.")


def restore(backup: Path, path: Path, beside: Collection[str] = ()) -> tuple[int, int]:
    """Put a backup in place, and count its people and sightings. The forgotten stay forgotten."""
    check_backup(backup, path)
    with scratch_beside(path, "restored") as scratch:
        with writing(path):
            open(scratch, "wb", opener=open_private).close()
            shutil.copyfile(backup, scratch)
        try:
            with opened_copy(scratch) as copy:
                copy.check()
        except DamagedError as error:
            raise DamagedError(f"{backup} is damaged. Restore another backup.") from error
        with opened_copy(scratch) as copy:
            copy.run("PRAGMA foreign_keys = ON")
            _carry_over(path, copy)
            expire(copy)
            counts = _counts(copy)
            for name in beside:
                _put_back(copy, path.with_name(name))
        set_aside(path, scratch, "replaced")
    return counts


def _copy_all_crops(copy: Database) -> dict[int, float]:
    """Copy crops and vectors, and return what tells whether each sighting has changed since."""
    kept = dict(copy.run("SELECT key, stored_at FROM live.sightings WHERE is_kept"))
    keys = list(kept)
    said_at = time.monotonic()
    for start in range(0, len(keys), _SIGHTINGS_AT_ONCE):
        _copy_crops(copy, keys[start : start + _SIGHTINGS_AT_ONCE])
        time.sleep(_PAUSE_S)
        if time.monotonic() - said_at > _PROGRESS_EVERY_S:
            said_at = time.monotonic()
            log.info("Copied %d of %d sightings", start, len(keys))
    return kept


def _copy_crops(copy: Database, keys: list[int]) -> None:
    for table in _LARGE_TABLES:
        copy.run(f"DELETE FROM main.{table} WHERE sighting {AMONG}", listed(keys))
        query = f"SELECT * FROM live.{table} WHERE sighting {AMONG} ORDER BY rowid"
        copy.run(f"INSERT INTO main.{table} {query}", listed(keys))


def _take_snapshot(copy: Database, tables: list[str], copied: dict[int, float]) -> None:
    """Writers wait for this, so the tables get their indexes afterwards."""
    copy.run("BEGIN")
    for table in tables:
        copy.run(f"CREATE TABLE main.snapshot_{table} AS SELECT * FROM live.{table}")
    kept = dict(copy.run("SELECT key, stored_at FROM snapshot_sightings WHERE is_kept"))
    _copy_crops(copy, [key for key in kept | copied if kept.get(key) != copied.get(key)])
    count_on_from(copy, copy.run("SELECT name, seq FROM live.sqlite_sequence"))
    copy.run("COMMIT")


def _unpack_snapshot(copy: Database, tables: list[str]) -> None:
    with copy.transaction():
        for table in tables:
            copy.run(f"REPLACE INTO {table} SELECT * FROM snapshot_{table}")
            copy.run(f"DROP TABLE snapshot_{table}")
        drop_orphans(copy)


def _put_back(copy: Database, file: Path) -> None:
    """One that is still there is the later edit, so it stays."""
    content = copy.setting(_FILE + file.name)
    copy.run("DELETE FROM settings WHERE name = ?", _FILE + file.name)
    if not isinstance(content, bytes):
        return
    if not file.exists():
        write_atomically(file, content)
    elif read_bytes(file) != content:
        log.warning("Kept %s, which differs from the backup's. Delete it to restore that.", file)


def _carry_over(path: Path, copy: Database) -> None:
    """What must not be undone: erasures, numbers given out, waiting events and the retention."""
    copy.set(OLDEST, oldest_track(copy))
    if not path.exists():
        return
    try:
        _carry_over_from(path, copy)
    except DamagedError:
        try:
            rescue(path, {})
            _carry_over_from(path, copy)
        except FedPromptError as error:
            log.warning("%s Forget again whoever was forgotten since the backup.", error)


def _carry_over_from(path: Path, copy: Database) -> None:
    with closing(Database(path)) as current, copy.transaction():
        erasing.erase_in_copy(copy, current, erasing.past_traces(current))
        count_on_from(copy, current.run("SELECT name, seq FROM sqlite_sequence"))
        for table in ("outbox", "delivered"):  # the backup's were sent since, or still wait here
            copy.run(f"DELETE FROM {table}")
        for table in ("outbox", "delivered", "erasures", "erased", "forgotten", "outputs"):
            _add_rows(current, copy, table)
        members.carry_over(current, copy)
        for name in (GALLERY_ID, *ANNOUNCED.values()):
            copy.set(name, current.setting(name) or copy.setting(name))
        copy.set("retention_s", current.setting("retention_s") or copy.setting("retention_s"))
        age_s = current.clock.now() - oldest_track(current)
        copy.set(OLDEST, copy.clock.now() - age_s)


def _add_rows(current: Database, copy: Database, table: str) -> None:
    for row in current.run(f"SELECT * FROM {table}"):
        copy.run(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", *row)


def _counts(copy: Database) -> tuple[int, int]:
    return copy.count("people"), copy.count("sightings")

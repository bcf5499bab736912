"""The gallery's SQLite file: its upgrades, its transactions, and its errors as ours.

A commit writes some twenty pages twice and syncs five times, however little has changed, which
wears out a flash card. So a transaction whose outcome nobody is told may be deferred: it becomes a
savepoint in one SQLite transaction that stays open, the group. This process sees the group's
changes at once. They reach the disk with the next ordinary transaction, or after a few seconds.
Until then other processes read the file as it was, and a kill undoes the group whole.
"""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedprompt.core.errors import DamagedError, FedPromptError, StorageError
from fedprompt.core.files import open_private, writing
from fedprompt.core.records import check_not_newer
from fedprompt.identity.store.reserve import MAX_RESERVE, Reserve, size_of
from fedprompt.identity.store.schema import APPLICATION_ID, STEPS

AMONG = "IN (SELECT value FROM json_each(?))"

Setting = str | bytes | float | None

DEFERRED_FOR_S = 5.0

_BUSY_S = 20  # that a write waits for a backup, which reads the file from outside
_TRIAL_BYTES = 128 << 10
_ROOM_TO_DEFER = 2 * MAX_RESERVE  # with less, each write must learn at once whether it fits
_SCRATCH_CACHE = 8192  # pages. With fewer, filling the indexes reads and writes each many times.
_SPILLS_AT = 4096  # changed pages. Once they spill into the file, no other process can read it.


def listed(values: Iterable[int | str]) -> str:
    """Make the parameter for `AMONG`."""
    return json.dumps(list(values))


@dataclass
class _Group:
    """The transactions since the last commit."""

    settings: Mapping[str, Setting]  # as they were before it
    changes: int  # likewise
    began: float = field(default_factory=time.monotonic)
    has_deferred: bool = False


class Connection:
    """An open gallery file. Any thread may use it, and no other process may write meanwhile.

    A file that `is_scratch` is a copy in the making, and needs neither journal nor reserve.
    It may be left at an earlier `version`. One that `is_backup` needs no reserve either.
    """

    def __init__(
        self,
        path: Path,
        *,
        is_scratch: bool = False,
        is_backup: bool = False,
        version: int | None = None,
    ) -> None:
        self.path = path
        self.lock = threading.RLock()
        self.reserve = Reserve(path)
        self.settings: Mapping[str, Setting] = {}  # in memory, so that reading one takes no lock
        self.has_failed = False  # at its last ordinary write
        self.is_damaged = False
        self.may_defer = False  # only while someone calls `commit_if_due`
        self.on_loss: Callable[[], object] = lambda: None  # of deferred transactions
        self._group: _Group | None = None
        self._is_in_transaction = False
        self._is_scratch = is_scratch
        self._has_reserve = not (is_scratch or is_backup)
        self._steps = STEPS[:version]
        self._open()

    def reopen(self) -> None:
        """Take up the file that is now at its path."""
        with self.lock:
            self._abandon_group()
            self._sqlite.close()
            self._open()

    def was_changed_elsewhere(self) -> bool:
        """Whether another process has written or replaced the file since it was opened."""
        return self._stamp != self._read_stamp()

    def check(self) -> None:
        """Read the whole file, and raise if it is damaged."""
        if (verdict := self.one("PRAGMA quick_check(1)")) != "ok":
            raise self.damaged(verdict.splitlines()[-1])

    def damaged(self, cause: object) -> DamagedError:
        """Note that the file needs a rescue, and give the error to raise."""
        self.is_damaged = True
        return DamagedError(
            f"{self.path} is damaged, or is not a gallery ({cause}). If it is one, its device "
            "rescues what can be read. Then try again, or use `gallery restore`."
        )

    def run(self, statement: str, *values: object) -> list[Any]:
        with self.lock:
            try:
                return self._sqlite.execute(statement, values).fetchall()
            except sqlite3.DatabaseError:
                if not self._sqlite.in_transaction:  # some errors roll everything back
                    self._abandon_group()
                with self._explained():
                    raise

    def one(self, statement: str, *values: object) -> Any:
        """The first value of the first row, or None."""
        rows = self.run(statement, *values)
        return rows[0][0] if rows else None

    def column(self, statement: str, *values: object) -> list[Any]:
        """The first value of each row."""
        return [row[0] for row in self.run(statement, *values)]

    @property
    def site(self) -> str | None:
        """The name of the site that this device's gallery has joined."""
        return str(name) if (name := self.setting("site")) else None

    def setting(self, name: str) -> Setting:
        return self.settings.get(name)

    def set(self, name: str, value: Setting) -> None:
        """Store a setting. It works on a full disk, so that a device can start with new ones."""
        if self.setting(name) != value:
            with self.transaction(is_urgent=True):
                self.run("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, value)
                self.settings = {**self.settings, name: value}

    @contextmanager
    def transaction(self, *, is_urgent: bool = False, may_wait: bool = False) -> Iterator[None]:
        """Make all changes of the block or none. One inside another joins it.

        They are on the disk once it ends, unless it `may_wait` for a later commit.
        One that `is_urgent`, as erasing is, works on a full disk too.
        """
        with self.lock:
            if is_urgent and (self.has_failed or self.reserve.is_tight):
                with suppress(StorageError):
                    self.commit()  # now, or the group would take the reserve's room
                self.reserve.release()
            if self._is_in_transaction and self._group:
                yield
                return
            # With the reserve gone too, it is better to risk a power cut than not to erase.
            has_no_room = is_urgent and self.reserve.free < self.reserve.wanted // 2
            try:
                if has_no_room:
                    self.run("PRAGMA journal_mode = MEMORY")
                with self._joining_group() as group:
                    yield
                has_changes = self._sqlite.total_changes > group.changes
                if may_wait and has_changes and not has_no_room and self._can_defer:
                    group.has_deferred = True
                else:
                    self.commit()
                    self.has_failed &= is_urgent or not has_changes
            finally:
                if self._group and not self._group.has_deferred:
                    self._abandon_group()
                if has_no_room:
                    self.run("PRAGMA journal_mode = DELETE")
                if not self._group:
                    self._fill_reserve()

    def commit(self) -> None:
        """Put what was deferred on the disk. Within a transaction, its end does that."""
        with self.lock:
            if self._group and not self._is_in_transaction:
                self._run_or_abandon("COMMIT")
                self._group = None

    def commit_if_due(self) -> None:
        if (group := self._group) and time.monotonic() - group.began >= DEFERRED_FOR_S:
            with self.transaction():  # which also has the reserve keep up with the file
                pass

    def try_writing(self) -> None:
        """Write as much as a sighting takes, and raise if there is still no room."""
        with self.transaction():
            self.run("REPLACE INTO settings VALUES ('trial', zeroblob(?))", _TRIAL_BYTES)
        with self.transaction(is_urgent=True):
            self.run("DELETE FROM settings WHERE name = 'trial'")

    def close(self) -> None:
        with self.lock:
            self._sqlite.close()

    @contextmanager
    def _joining_group(self) -> Iterator[_Group]:
        """An error undoes the block's changes, and leaves those that were deferred before it."""
        settings = self.settings
        group = self._group = self._group or _Group(settings, self._sqlite.total_changes)
        self.run("SAVEPOINT own" if group.has_deferred else "BEGIN IMMEDIATE")
        try:
            self._is_in_transaction = True
            yield group
        except BaseException:
            if self._group is group and group.has_deferred:
                self.settings = settings
                self._run_or_abandon("ROLLBACK TO own", "RELEASE own")
            raise
        finally:
            self._is_in_transaction = False
        if self._group is not group:  # the block has passed over the error that ended it
            raise StorageError(f"Cannot write {self.path}. Check its rights and the free space.")
        if group.has_deferred:
            self._run_or_abandon("RELEASE own")

    def _run_or_abandon(self, *statements: str) -> None:
        try:
            for statement in statements:
                self.run(statement)
        except BaseException:
            self._abandon_group()
            raise

    @property
    def _can_defer(self) -> bool:
        return self.may_defer and not self.has_failed and self.reserve.free >= _ROOM_TO_DEFER

    def _abandon_group(self) -> None:
        group, self._group = self._group, None
        if group:
            self._sqlite.rollback()
            self.settings = group.settings
            if group.has_deferred:
                self.on_loss()

    def _open(self) -> None:
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not self.path.exists():  # it holds pictures of people
                os.close(open_private(self.path, os.O_CREAT))
        # No write-ahead log, which would hold on to what was deleted.
        # Short of EXTRA, a power cut can bring the journal back, and so undo an erasure.
        pragmas = ["foreign_keys = ON", "secure_delete = ON", "synchronous = EXTRA"]
        if self._is_scratch:
            pragmas += ["foreign_keys = OFF", "journal_mode = OFF", "synchronous = OFF"]
            pragmas.append(f"cache_size = {_SCRATCH_CACHE}")
        else:  # a savepoint's journal holds crops too, and would go to a temporary file
            pragmas += ["temp_store = MEMORY", f"cache_spill = {_SPILLS_AT}"]
        if not size_of(self.path):
            pragmas.append("auto_vacuum = INCREMENTAL")
        self._stamp: tuple[int, int] | None = None
        self.is_damaged = False
        with self._explained():
            self._sqlite = sqlite3.connect(
                self.path.resolve().as_uri(),
                _BUSY_S,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
        for pragma in pragmas:
            self.run(f"PRAGMA {pragma}")
        self._upgrade()
        self.settings = dict(self.run("SELECT name, value FROM settings"))
        self._stamp = self._read_stamp()
        self._fill_reserve()

    def _read_stamp(self) -> tuple[int, int]:
        inode = self.path.stat().st_ino if self.path.exists() else 0
        return inode, self.one("PRAGMA data_version")

    def _fill_reserve(self) -> None:
        if self._has_reserve:
            self.reserve.fill()

    def _upgrade(self) -> None:
        if (version := self._version()) == len(self._steps):
            return
        with self.transaction(is_urgent=bool(version)):
            for reached, step in enumerate(self._steps[version:], version + 1):
                for statement in step.split(";\n"):
                    self.run(statement)
                self.run(f"PRAGMA user_version = {reached}")

    def _version(self) -> int:
        if not self.run("SELECT 1 FROM sqlite_master"):
            return 0
        if self.one("PRAGMA application_id") != APPLICATION_ID:
            raise FedPromptError(f"{self.path} is not a fedprompt gallery. Name another file.")
        check_not_newer(version := self.one("PRAGMA user_version"), len(STEPS), self.path)
        return version

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            self.has_failed = True
            raise StorageError(
                f"Cannot use {self.path}: {error}. Check its rights and the free space."
            ) from error
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:
                raise
            raise self.damaged(error) from error

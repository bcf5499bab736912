"""The gallery's SQLite file: its upgrades, its transactions, and its errors as ours."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fedprompt.core.errors import DamagedError, FedPromptError, StorageError
from fedprompt.core.files import writing
from fedprompt.core.records import check_not_newer
from fedprompt.identity.reserve import Reserve, size_of
from fedprompt.identity.schema import APPLICATION_ID, STEPS

AMONG = "IN (SELECT value FROM json_each(?))"

BUSY_S = 20

_TRIAL_BYTES = 128 << 10


def listed(values: Iterable[int | str]) -> str:
    """The parameter for `AMONG`."""
    return json.dumps(list(values))


class Connection:
    """Any thread may use it, and other processes may have the file open too.

    A file that `is_scratch` is a copy in the making, and needs neither journal nor reserve.
    It may be left at an earlier `version`.
    """

    def __init__(self, path: Path, *, is_scratch: bool = False, version: int | None = None) -> None:
        self.path = path
        self.lock = threading.RLock()
        self.reserve = Reserve(path)
        self.openings = 0  # another process may put a rescued file in this one's place
        self._is_scratch = is_scratch
        self.has_failed = False  # at its last ordinary write
        self._is_open = False
        self._has_met_damage = False
        self._is_being_rescued = False
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():  # it holds pictures of people
                os.close(os.open(path, os.O_CREAT, 0o600))
        self._open()
        try:
            self._upgrade(STEPS[:version])
        except BaseException:
            self.close()
            raise
        self._is_open = True
        self._fill_reserve()

    @property
    def is_damaged(self) -> bool:
        """Whether this process or another has found it so."""
        return (self._has_met_damage and not self._is_replaced()) or damage_flag(self.path).exists()

    def check(self) -> None:
        """Read all of it."""
        if (verdict := self.one("PRAGMA quick_check(1)")) != "ok":
            raise self.damaged(verdict.splitlines()[-1])

    def damaged(self, cause: object) -> DamagedError:
        """Leave word for a device to rescue the file, and give the error to raise."""
        if not self._is_open:
            return DamagedError(
                f"{self.path} is damaged, or is not a gallery ({cause}). If it is one, start its "
                "device, which rescues what can be read, or use `gallery restore`."
            )
        self._has_met_damage = True
        if not self._is_scratch:
            with suppress(OSError):
                damage_flag(self.path).touch()
        return DamagedError(
            f"{self.path} is damaged ({cause}). Its device rescues what can be read, at once if "
            "it is running. Then try again."
        )

    @contextmanager
    def being_rescued(self) -> Iterator[None]:
        """Writes fail at once meanwhile, where they would wait for the file with the lock held."""
        with self.lock, self._explained():
            self._sqlite.execute("PRAGMA query_only = ON")
            self._is_being_rescued = True
        try:
            yield
        finally:
            with self.lock, self._explained():
                self._is_being_rescued = False
                self._sqlite.execute("PRAGMA query_only = OFF")

    def run(self, statement: str, *values: object) -> list[Any]:
        with self.lock, self._explained():
            if not self._sqlite.in_transaction and self._is_replaced():
                self._sqlite.close()
                self._open()
            return self._sqlite.execute(statement, values).fetchall()

    def one(self, statement: str, *values: object) -> Any:
        """The first value of the first row, or None."""
        rows = self.run(statement, *values)
        return rows[0][0] if rows else None

    def column(self, statement: str, *values: object) -> list[Any]:
        """The first value of each row."""
        return [row[0] for row in self.run(statement, *values)]

    def setting(self, name: str) -> str | bytes | float | None:
        return self.one("SELECT value FROM settings WHERE name = ?", name)

    def set(self, name: str, value: str | bytes | float | None) -> None:
        """It works on a full disk, so that a device can start with new settings."""
        if self.setting(name) != value:
            with self.transaction(is_urgent=True):
                self.run("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, value)

    @contextmanager
    def transaction(self, *, is_urgent: bool = False) -> Iterator[None]:
        """All or nothing, and on disk once it ends. One inside another joins it.

        One that `is_urgent`, as erasing is, works on a full disk too.
        """
        with self.lock:
            if is_urgent and (self.has_failed or self.reserve.is_tight):
                self.reserve.release()
            if self._sqlite.in_transaction:
                yield
                return
            # With the reserve gone too, it is better to risk a power cut than not to erase.
            has_no_room = is_urgent and self.reserve.free < self.reserve.wanted // 2
            try:
                if has_no_room:
                    self.run("PRAGMA journal_mode = MEMORY")
                self.run("BEGIN IMMEDIATE")
                changes = self._sqlite.total_changes
                yield
                self.run("COMMIT")
                if not is_urgent and self._sqlite.total_changes > changes:
                    self.has_failed = False
            finally:
                self._sqlite.rollback()
                if has_no_room:
                    self.run("PRAGMA journal_mode = DELETE")
                self._fill_reserve()

    def try_writing(self) -> None:
        """As much as a sighting takes. It raises if there is still no room."""
        with self.transaction():
            self.run("REPLACE INTO settings VALUES ('trial', zeroblob(?))", _TRIAL_BYTES)
        with self.transaction(is_urgent=True):
            self.run("DELETE FROM settings WHERE name = 'trial'")

    def close(self) -> None:
        with self.lock:
            self._sqlite.close()

    def _open(self) -> None:
        with self._explained():
            self._inode = inode_of(self.path)
            self._sqlite = sqlite3.connect(
                self.path, BUSY_S, isolation_level=None, check_same_thread=False
            )
            self.openings += 1
            self._has_met_damage = False
            # No write-ahead log, which would hold on to what was deleted.
            pragmas = ["foreign_keys = ON", "secure_delete = ON"]
            if self._is_scratch:
                pragmas += ["foreign_keys = OFF", "journal_mode = OFF", "synchronous = OFF"]
            if not size_of(self.path):
                pragmas.append("auto_vacuum = INCREMENTAL")
            for pragma in pragmas:
                self._sqlite.execute(f"PRAGMA {pragma}")

    def _is_replaced(self) -> bool:
        return inode_of(self.path) not in (None, self._inode)

    def _fill_reserve(self) -> None:
        if not self._is_scratch:
            self.reserve.fill()

    def _upgrade(self, steps: Sequence[str]) -> None:
        if self._version() == len(steps):
            return
        with self.transaction():
            version = self._version()  # another process may have been quicker
            for reached, step in enumerate(steps[version:], version + 1):
                for statement in step.split(";"):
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
            if self._is_being_rescued:
                raise StorageError(f"{self.path} is being rescued. Try again soon.") from error
            raise StorageError(
                f"Cannot use {self.path}: {error}. Check its rights and the free space."
            ) from error
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:
                raise
            raise self.damaged(error) from error


def damage_flag(path: Path) -> Path:
    """An empty file, which even a full disk has room for."""
    return path.with_name(f".{path.name}.to-rescue")


def inode_of(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None

"""The gallery's SQLite file: its upgrades, its transactions, and its errors as ours."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedprompt.core.errors import DamagedError, FedPromptError, StorageError
from fedprompt.core.files import open_private, writing
from fedprompt.core.records import check_not_newer
from fedprompt.identity.store.reserve import Reserve, size_of
from fedprompt.identity.store.schema import APPLICATION_ID, STEPS

AMONG = "IN (SELECT value FROM json_each(?))"

Setting = str | bytes | float | None

_BUSY_S = 20  # that a write waits for a backup, which reads the file from outside
_TRIAL_BYTES = 128 << 10


def listed(values: Iterable[int | str]) -> str:
    """Make the parameter for `AMONG`."""
    return json.dumps(list(values))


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
        self._is_scratch = is_scratch
        self._has_reserve = not (is_scratch or is_backup)
        self._steps = STEPS[:version]
        self._open()

    def reopen(self) -> None:
        """Take up the file that is now at its path."""
        with self.lock:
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
        with self.lock, self._explained():
            return self._sqlite.execute(statement, values).fetchall()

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
            settings = self.settings
            try:
                if has_no_room:
                    self.run("PRAGMA journal_mode = MEMORY")
                self.run("BEGIN IMMEDIATE")
                changes = self._sqlite.total_changes
                yield
                self.run("COMMIT")
                settings = self.settings
                if not is_urgent and self._sqlite.total_changes > changes:
                    self.has_failed = False
            finally:
                self._sqlite.rollback()
                self.settings = settings
                if has_no_room:
                    self.run("PRAGMA journal_mode = DELETE")
                self._fill_reserve()

    def try_writing(self) -> None:
        """Write as much as a sighting takes, and raise if there is still no room."""
        with self.transaction():
            self.run("REPLACE INTO settings VALUES ('trial', zeroblob(?))", _TRIAL_BYTES)
        with self.transaction(is_urgent=True):
            self.run("DELETE FROM settings WHERE name = 'trial'")

    def close(self) -> None:
        with self.lock:
            self._sqlite.close()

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

"""The gallery's SQLite file: its upgrades, its transactions, and its errors as ours."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedprompt.core.errors import DamagedError, FedPromptError, StorageError
from fedprompt.core.files import writing
from fedprompt.core.records import check_not_newer
from fedprompt.identity.schema import APPLICATION_ID, STEPS

AMONG = "IN (SELECT value FROM json_each(?))"

_BUSY_S = 20


def listed(values: Iterable[int | str]) -> str:
    """The parameter for `AMONG`."""
    return json.dumps(list(values))


class Connection:
    """Any thread may use it, and other processes may have the file open too."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():  # it holds pictures of people
                os.close(os.open(path, os.O_CREAT, 0o600))
        with self._explained():
            self._sqlite = sqlite3.connect(
                path, _BUSY_S, isolation_level=None, check_same_thread=False
            )
        # No write-ahead log, which would hold on to what was deleted.
        for pragma in ("foreign_keys = ON", "secure_delete = ON"):
            self.run(f"PRAGMA {pragma}")
        with self.transaction():
            self._upgrade()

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

    def setting(self, name: str) -> str | bytes | float | None:
        return self.one("SELECT value FROM settings WHERE name = ?", name)

    def set(self, name: str, value: str | bytes | float | None) -> None:
        self.run("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, value)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, and on disk once it ends. One inside another joins it."""
        with self.lock:
            if self._sqlite.in_transaction:
                yield
                return
            try:
                self.run("BEGIN IMMEDIATE")
                yield
                self.run("COMMIT")
            finally:
                self._sqlite.rollback()

    def close(self) -> None:
        with self.lock:
            self._sqlite.close()

    def _upgrade(self) -> None:
        is_empty = not self.run("SELECT 1 FROM sqlite_master")
        if not is_empty and self.one("PRAGMA application_id") != APPLICATION_ID:
            raise FedPromptError(f"{self.path} is not a fedprompt gallery. Name another file.")
        version = 0 if is_empty else self.one("PRAGMA user_version")
        check_not_newer(version, len(STEPS), self.path)
        for reached, step in enumerate(STEPS[version:], version + 1):
            for statement in step.split(";"):
                self.run(statement)
            self.run(f"PRAGMA user_version = {reached}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise StorageError(
                f"Cannot use {self.path}: {error}. Check its rights and the free space."
            ) from error
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:
                raise
            raise DamagedError(
                f"{self.path} is damaged, or is not a gallery ({error}). "
                "Restore it, or move it away to start an empty one."
            ) from error

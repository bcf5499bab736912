"""The gallery's SQLite file: its schema, its transactions, and its errors as ours."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedprompt.core.errors import DamagedError, FedPromptError, StorageError
from fedprompt.core.files import writing
from fedprompt.core.records import check_not_newer

_APPLICATION = int.from_bytes(b"FPGL", "big")
_FORMAT_VERSION, _BUSY_S = 1, 20
_SCHEMA = f"""
CREATE TABLE settings (name TEXT PRIMARY KEY, value);
CREATE TABLE people (
    number INTEGER PRIMARY KEY AUTOINCREMENT, fleet_id TEXT NOT NULL UNIQUE, name TEXT UNIQUE
);
CREATE TABLE sightings (
    key INTEGER PRIMARY KEY, person INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    device TEXT, camera TEXT, seen_at REAL NOT NULL
);
CREATE TABLE crops (sighting INTEGER NOT NULL REFERENCES sightings ON DELETE CASCADE, jpeg BLOB);
CREATE TABLE vectors (
    sighting INTEGER NOT NULL REFERENCES sightings ON DELETE CASCADE,
    prompts TEXT NOT NULL, vector BLOB NOT NULL, UNIQUE (sighting, prompts)
);
CREATE TABLE together (
    sighting INTEGER NOT NULL REFERENCES sightings ON DELETE CASCADE,
    other INTEGER NOT NULL REFERENCES sightings ON DELETE CASCADE
);
CREATE TABLE forgotten (fleet_id TEXT PRIMARY KEY, at REAL NOT NULL, is_ours INTEGER NOT NULL);
CREATE INDEX by_person ON sightings (person);
CREATE INDEX by_time ON sightings (seen_at);
CREATE INDEX by_device ON sightings (device, seen_at);
CREATE INDEX crops_by_sighting ON crops (sighting);
CREATE INDEX together_by_sighting ON together (sighting);
CREATE INDEX together_by_other ON together (other);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {_FORMAT_VERSION}
"""


class Connection:
    """Any thread may use it, and other processes may have the file open too."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock = path, threading.RLock()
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
            if not self.run("SELECT 1 FROM sqlite_master"):
                for statement in _SCHEMA.split(";"):
                    self.run(statement)
        if self.one("PRAGMA application_id") != _APPLICATION:
            raise FedPromptError(f"{path} is not a fedprompt gallery. Name another file.")
        check_not_newer(self.one("PRAGMA user_version"), _FORMAT_VERSION, path)

    def run(self, statement: str, *values: object) -> list[Any]:
        with self.lock, self._explained():
            return self._sqlite.execute(statement, values).fetchall()

    def one(self, statement: str, *values: object) -> Any:
        """The first value of the first row, or None."""
        rows = self.run(statement, *values)
        return rows[0][0] if rows else None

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

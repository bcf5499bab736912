"""When a damaged gallery is rescued: as it is opened, or while cameras go on."""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TypeVar

from fedprompt.core.errors import DamagedError, StorageError
from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.state_folder import GALLERY
from fedprompt.identity.connection import damage_flag
from fedprompt.identity.database import Database
from fedprompt.identity.rescue import rescue
from fedprompt.identity.reserve import size_of
from fedprompt.identity.schema import has_gallery_header

log = logging.getLogger(__name__)
T = TypeVar("T")

_QUICK_TO_CHECK = 256 << 20  # bytes; in a larger file, damage is found when it is met
_QUICK_TO_RESCUE = 64 << 20
_EVERY_S = 0.25
_SHOWN_S = 30.0
_LASTING_SETTINGS = ("fingerprint", "retention_s", "threshold")


class Repair:
    """Opens one gallery's file, and is the worker that watches it for damage."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._settings: dict[str, object] = {}
        self._outcome: str | None = None
        self._rescued_at = float("-inf")

    @property
    def problem(self) -> str | None:
        """A rescue shows for a moment, so that monitoring sees it."""
        return self._outcome if time.monotonic() - self._rescued_at < _SHOWN_S else None

    def open(self, load: Callable[[Database], T]) -> T:
        """If `load` meets damage, it is called again on the rescued file."""
        try:
            return self._load(load, checks=True)
        except DamagedError:
            if self._path.name != GALLERY and not has_gallery_header(self._path):
                raise  # it may be any file of the user's
        try:
            self._rescue()
        except StorageError as error:
            try:
                return self._load(load, checks=False)  # and the worker tries again
            except DamagedError:
                raise error from None
        return self._load(load, checks=False)

    def step(self, database: Database, worker: Worker) -> None:
        if database.is_damaged:
            # Cameras wait for a short rescue. In a long one, they go on as on a full disk.
            is_quick = size_of(self._path) <= _QUICK_TO_RESCUE
            with database.lock if is_quick else nullcontext(), database.being_rescued():
                self._rescue()
        worker.recovered()
        worker.rest(_EVERY_S)

    def _load(self, load: Callable[[Database], T], *, checks: bool) -> T:
        database = Database(self._path)
        try:
            if checks and (database.is_damaged or size_of(self._path) <= _QUICK_TO_CHECK):
                database.check()
                damage_flag(self._path).unlink(missing_ok=True)
            loaded = load(database)
            self._settings = {name: database.setting(name) for name in _LASTING_SETTINGS}
        except BaseException:
            database.close()
            raise
        return loaded

    def _rescue(self) -> None:
        self._outcome = rescue(self._path, self._settings)
        self._rescued_at = time.monotonic()

"""Keeping a gallery's file in order for years: retention, the disk budget, and damage."""

import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from fedprompt.core.errors import CancelledError, DamagedError, FedPromptError, StorageError
from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import Worker
from fedprompt.identity.limits import GALLERY
from fedprompt.identity.store.copies import drop_abandoned_copies
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.expiry import expire
from fedprompt.identity.store.rescue import rescue
from fedprompt.identity.store.reserve import size_of
from fedprompt.identity.store.schema import has_gallery_header
from fedprompt.identity.store.shrinking import shedding, shrinking, used_bytes

log = logging.getLogger(__name__)

BUDGET_EVERY_S = 5.0

_RETENTION_EVERY_S = 60.0
_QUICK_TO_REWRITE = 128 << 20  # bytes
_QUICK_TO_CHECK = 256 << 20  # in a larger file, damage is found when it is met
_RESCUE_SHOWN_S = 30.0
_FULL_BELOW = 1 << 20  # free bytes
_FILLED_TO = 0.95  # of the budget, which leaves room for what comes between two looks
_GALLERY_AT_LEAST = 0.5  # of the budget, or a user's files in the folder would cost every crop


Removed = Callable[[Sequence[int]], None]  # hears the keys of sightings that lost their vectors


class Repair:
    """Opens a gallery's file, and rescues it whenever it proves to be damaged."""

    def __init__(self, path: Path) -> None:
        self._outcome: str | None = None
        self._rescued_at = -math.inf
        try:
            self.database = _opened(path)
        except DamagedError:
            if path.name != GALLERY and not has_gallery_header(path):
                raise  # it may be any file of the user's
            self._note(rescue(path, {}))
            self.database = _opened(path)

    @property
    def problem(self) -> str | None:
        """A rescue shows for a moment, so that monitoring sees it."""
        return self._outcome if time.monotonic() - self._rescued_at < _RESCUE_SHOWN_S else None

    def check(self) -> None:
        """Read all of a small file, to find damage before it is met."""
        if size_of(self.database.path) <= _QUICK_TO_CHECK:
            with suppress(DamagedError):
                self.database.check()

    def rescue(self) -> None:
        with self.database.lock:
            with suppress(FedPromptError):
                self.database.commit()
            self._note(rescue(self.database.path, self.database.settings))
            self.database.reopen()

    def _note(self, outcome: str) -> None:
        self._outcome = outcome
        self._rescued_at = time.monotonic()


class Pace:
    """Called between transactions, it leaves the file to others for as long as the last took."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._began = time.monotonic()

    def __call__(self) -> None:
        if self._worker.stopping.wait(time.monotonic() - self._began):
            raise CancelledError
        self._began = time.monotonic()


def enforce_retention(database: Database, removed: Removed, worker: Worker | None = None) -> None:
    """Delete what has expired, and shrink the file. A `worker` paces itself, and then rests."""
    pace = Pace(worker) if worker else lambda: None

    def after_batch(keys: Sequence[int]) -> None:
        removed(keys)
        pace()

    with suppress(CancelledError):
        expire(database, after_batch)
        for _ in shrinking(database, rewrite_up_to=_QUICK_TO_REWRITE if worker else math.inf):
            pace()
    if worker:
        worker.recovered()
        worker.rest(min(_RETENTION_EVERY_S, database.retention_s / 10))


class DiskBudget:
    """The worker that takes the crops of the oldest sightings, when the folder outgrows it."""

    def __init__(self, database: Database, removed: Removed, budget_bytes: int) -> None:
        self._database = database
        self._removed = removed
        self._budget = budget_bytes
        self._reminders = Reminders(log)

    def step(self, worker: Worker) -> None:
        database = self._database
        folder = database.path.parent
        others = _bytes_under(folder) - size_of(database.path)
        allowed = max(_FILLED_TO * self._budget - others, _GALLERY_AT_LEAST * self._budget)
        pace = Pace(worker)
        with suppress(CancelledError):
            for keys in shedding(database, int(allowed)):
                self._removed(keys)
                self._reminders.warn(
                    "",
                    f"{folder} has reached its --disk-budget of {self._budget / 1e6:,.0f} MB. "
                    "The oldest sightings lose their crops, and stay as history.",
                )
                pace()
            if size_of(database.path) > allowed:
                for _ in shrinking(database, rewrite_up_to=0):
                    pace()
            self._check(folder)
        worker.recovered()
        worker.rest(BUDGET_EVERY_S)

    def _check(self, folder: Path) -> None:
        if self._database.reserve.free < _FULL_BELOW:
            raise StorageError(f"The disk of {folder} is full. Make free space on it.")
        held = _bytes_under(folder) - size_of(self._database.path) + used_bytes(self._database)
        if held > self._budget:
            raise FedPromptError(
                f"{folder} holds {held / 1e6:,.0f} MB, and its --disk-budget is "
                f"{self._budget / 1e6:,.0f} MB. Move other files out of it, or raise the budget."
            )


def _bytes_under(folder: Path) -> int:
    return sum(size_of(Path(root, name)) for root, _, names in os.walk(folder) for name in names)


def _opened(path: Path) -> Database:
    database = Database(path)
    drop_abandoned_copies(database)
    database.clock.now()  # from here on, reading it takes no lock
    return database

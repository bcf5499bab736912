"""Holding a device's state folder to its size."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from fedprompt.core.errors import CancelledError, FedPromptError, StorageError
from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.gallery.gallery import Gallery
from fedprompt.edge_runtime.gallery.retention import Pace
from fedprompt.identity.reserve import size_of
from fedprompt.identity.shrinking import shedding, shrinking, used_bytes

log = logging.getLogger(__name__)

EVERY_S = 5.0

_FULL_BELOW = 1 << 20  # free bytes
_FILLED_TO = 0.95  # of the budget, which leaves room for what comes between two looks
_GALLERY_AT_LEAST = 0.5  # of the budget, or a user's files in the folder would cost every crop


class DiskBudget:
    """The worker that takes the crops of the oldest sightings, when the folder outgrows it."""

    def __init__(self, gallery: Gallery, budget_bytes: int) -> None:
        self._database = gallery._database
        self._reindexer = gallery._reindexer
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
                self._reindexer.remove(keys)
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
        worker.rest(EVERY_S)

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

"""Averaging a round's updates as they are counted, so that closing it has little left to do."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Executor

from fedprompt.broker.batches import Batches
from fedprompt.broker.rounds.aggregation import RunningMean
from fedprompt.core.progress import Cancelled
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts, Update

log = logging.getLogger(__name__)


class Folding:
    """Keeps a round's running mean in the background. It only saves time: the disk has it all."""

    def __init__(
        self,
        bundle: Bundle,
        start: Prompts,
        update_from: Callable[[str], Update],
        pool: Executor,
        cancelled: Cancelled,
    ) -> None:
        self._update_from = update_from
        self._cancelled = cancelled
        self._batches = Batches(pool, self._fold)
        self._lock = threading.Lock()
        self._mean: RunningMean | None = RunningMean(bundle, start)

    def add(self, device: str) -> None:
        """For an update that counts."""
        self._batches.add(device)

    def finish(self) -> RunningMean | None:
        """Stop, and give up the mean so far. After an error, or a second time, there is none."""
        with self._lock:
            mean = self._mean
            self._mean = None
        return mean

    def _fold(self, devices: list[str]) -> None:
        for device in devices:
            with self._lock:
                if self._mean is None or self._cancelled():
                    return
                try:
                    self._mean.add(device, self._update_from(device))
                except Exception:  # closing starts afresh, and reports it if it lasts
                    log.debug("Could not fold in the update of %s", device, exc_info=True)
                    self._mean = None

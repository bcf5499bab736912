"""A device's contribution to a round: tuned in the background, stored, and never tuned twice."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from fedprompt.core.bundle import Bundle
from fedprompt.core.errors import CancelledError
from fedprompt.core.machine import run_in_background
from fedprompt.core.prompts import Prompts, Update
from fedprompt.edge_runtime.local_state import LocalState

if TYPE_CHECKING:
    from fedprompt.edge_runtime.tuner import Tuner

log = logging.getLogger(__name__)


class Contributor:
    def __init__(
        self,
        state: Path,
        bundle: Bundle,
        local: LocalState,
        make_tuner: Callable[[], Tuner],
        on_done: Callable[[], None],
    ) -> None:
        self._state, self._bundle, self._on_done = state, bundle, on_done
        self.local = local
        self._worker = ThreadPoolExecutor(1, "tuning", run_in_background)  # serving comes first
        self._tuner = self._worker.submit(make_tuner)  # torch loads while the device connects
        self._job: tuple[str, threading.Event, Future[None]] | None = None

    def update_for(self, start: Prompts | None) -> Update | None:
        """Work towards the update from `start`, and return it once ready. None stops the work."""
        if self._tuner.done():
            self._tuner.result()  # raises what the worker did
        if self._job:
            digest, cancelled, future = self._job
            if future.done():
                self._job = None
                future.result()
            else:
                if start is None or start.digest != digest:
                    cancelled.set()
                return None
        if start is None:
            return None
        if (update := self.local.update) and update.header.tuned_from == start.digest:
            return update
        cancelled = threading.Event()
        future = self._worker.submit(self._tune, start, cancelled)
        future.add_done_callback(lambda _: self._on_done())
        self._job = start.digest, cancelled, future
        return None

    def close(self) -> None:
        if self._job:
            self._job[1].set()
        self._worker.shutdown(cancel_futures=True)

    def _tune(self, start: Prompts, cancelled: threading.Event) -> None:
        number, began = start.header.round + 1, time.monotonic()
        log.info("Round %d: tuning", number)
        try:
            tuned = self._tuner.result().tune(start, self.local.tensors, cancelled.is_set)
        except CancelledError:
            log.info("Round %d: tuning stopped early", number)
            return
        local = LocalState(tuned.local_state, tuned.update)
        local.save(self._state, self._bundle)
        self.local = local
        seconds = time.monotonic() - began
        log.info("Round %d: tuned in %.0f s, mean loss %.3f", number, seconds, tuned.mean_loss)

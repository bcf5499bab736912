"""A device's contribution to a round: tuned in the background, stored, and never tuned twice."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from fedprompt.core.errors import CancelledError, StorageError, TooFewImagesError, first_line
from fedprompt.core.machine import run_in_background
from fedprompt.core.mqtt.chunks import Transfer
from fedprompt.core.prompts import Prompts
from fedprompt.edge_runtime.federation.privacy import Budget
from fedprompt.edge_runtime.local_state import LocalState

if TYPE_CHECKING:
    from fedprompt.edge_runtime.training.tuner import Tuner

log = logging.getLogger(__name__)

_RETRY_S, _REST_S = 5.0, 60.0
_SPENT = "Its privacy budget is spent, so it serves on without tuning."


class TuningJob:
    def __init__(
        self,
        local: LocalState,
        store: Callable[[LocalState], None],
        make_tuner: Callable[[], Tuner],
        budget: Budget | None,
        on_done: Callable[[], None],
        shortage: Callable[[], str | None] | None = None,  # of data that comes and goes
        *,
        outlives_errors: bool = False,
    ) -> None:
        self.local, self._store, self.budget, self._on_done = local, store, budget, on_done
        self._shortage, self._outlives_errors = shortage, outlives_errors
        self._setback, self._resting_until = "", float("-inf")
        self._transfer = Transfer.of(local.update.encode()) if local.update else None
        self._unrecorded: str | None = None  # why the budget cannot be written
        self._worker = ThreadPoolExecutor(1, "tuning", run_in_background)  # serving comes first
        self._tuner = self._worker.submit(make_tuner)  # torch loads while the device connects
        self._job: tuple[str, threading.Event, Future[None]] | None = None

    @property
    def problem(self) -> str | None:
        return self._unrecorded or self._obstacle

    def may_answer(self, start: Prompts | None) -> bool:
        return self._may_tune or self._job is not None or self._has_update_from(start)

    def update_for(self, start: Prompts | None) -> Transfer | None:
        """Work towards the update from `start`, and return it once ready. None stops the work."""
        if self._tuner.done() and not self._outlives_errors:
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
        if self._has_update_from(start):
            return self._transfer
        if start and self._may_tune:
            cancelled = threading.Event()
            future = self._worker.submit(self._tune, start, cancelled)
            future.add_done_callback(lambda _: self._on_done())
            self._job = start.digest, cancelled, future
        return None

    def close(self) -> None:
        if self._job:
            self._job[1].set()
        self._worker.shutdown(cancel_futures=True)

    @property
    def _may_tune(self) -> bool:
        return self._obstacle is None

    @property
    def _obstacle(self) -> str | None:
        if self.budget and not self.budget.allows_more:
            return _SPENT
        if time.monotonic() < self._resting_until:
            return self._setback
        return self._shortage() if self._shortage else None

    def _has_update_from(self, start: Prompts | None) -> bool:
        update = self.local.update
        return bool(start and update and update.header.tuned_from == start.digest)

    def _tune(self, start: Prompts, cancelled: threading.Event) -> None:
        number, began = start.header.round + 1, time.monotonic()
        log.info("Round %d: tuning", number)
        try:
            tuned = self._tuner.result().tune(start, self.local.tensors, cancelled.is_set)
            if self.budget:
                self._spend(self.budget, cancelled)
        except CancelledError:
            log.info("Round %d: tuning stopped early", number)
            return
        except Exception as error:  # such as a GPU that is out of memory
            is_shortage = self._shortage and isinstance(error, TooFewImagesError)
            if not (is_shortage or self._outlives_errors):
                raise
            self._setback = f"It could not tune: {first_line(error)}."
            self._resting_until = time.monotonic() + _REST_S
            log.warning("Round %d: %s Trying again in %.0f s", number, self._setback, _REST_S)
            return
        local = LocalState(tuned.local_state, tuned.update, self.local.settings)
        self._store(local)
        self.local, self._transfer = local, Transfer.of(tuned.update.encode())
        seconds = time.monotonic() - began
        log.info("Round %d: tuned in %.0f s, mean loss %.3f", number, seconds, tuned.mean_loss)

    def _spend(self, budget: Budget, cancelled: threading.Event) -> None:
        """Unlike all else, this may not go on from memory."""
        while True:
            try:
                budget.spend()
                break
            except StorageError as error:
                if not self._unrecorded:
                    log.warning("%s The update is held back until then.", error)
                self._unrecorded = str(error)
            if cancelled.wait(_RETRY_S):
                raise CancelledError
        self._unrecorded = None
        log.info("Epsilon spent: %.2f. %s", budget.spent, self.problem or "")

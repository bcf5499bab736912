"""A device's update for a round: tuned in the background, stored, and never tuned twice."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from fedprompt.core.errors import CancelledError, FedPromptError, StorageError, TooFewImagesError
from fedprompt.core.machine import run_in_background
from fedprompt.core.progress import Cancelled
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.federation.privacy import Budget
from fedprompt.edge_runtime.learning.schedule import Shift
from fedprompt.edge_runtime.learning.updates import UpdateMaker
from fedprompt.edge_runtime.state_folder import LocalState
from fedprompt.formats.prompts import Prompts
from fedprompt.protocol.mqtt.chunks import Transfer

log = logging.getLogger(__name__)

_RETRY_WRITING_S = 5.0
_TRIES = 3  # in a row, before a device that does not stay gives up
_SPENT = "Its privacy budget is spent, so it serves on without tuning."


@dataclass(frozen=True)
class _Task:
    """Work on the tuning thread: tuning from `start`, or without one, only loading the tuner."""

    start: Prompts | None
    cancelled: threading.Event
    future: Future[None]


class TuningJob:
    """Tunes on a thread of low priority, whenever the client asks for an update."""

    def __init__(
        self,
        *,
        local: LocalState,
        store: Callable[[LocalState], None],
        make_tuner: Callable[[], UpdateMaker],
        on_done: Callable[[], None],
        supervisor: Supervisor,
        budget: Budget | None = None,
        shortage: Callable[[], str | None] | None = None,  # of data that comes and goes
        is_wanted: Callable[[], bool] = lambda: True,  # such data may also have been used up
        outlives_errors: bool = False,
        shifts: Callable[[Cancelled], AbstractContextManager[Shift]] | None = None,
    ) -> None:
        self.local = local
        self.budget = budget
        self.fatal_error: Exception | None = None
        self._store = store
        self._make_tuner = make_tuner
        self._on_done = on_done
        self._shortage = shortage
        self._is_wanted = is_wanted
        self._shifts = shifts or (lambda cancelled: nullcontext(Shift(cancelled)))
        self._outlives_errors = outlives_errors
        self._worker = supervisor.worker("tuning")
        self._data_worker = supervisor.worker("reading tracks") if shortage else None
        self._failures_in_a_row = 0
        self._transfer = Transfer.of(local.update.encode()) if local.update else None
        self._unrecorded: str | None = None  # why the budget cannot be written
        self._tuner: UpdateMaker | None = None
        self._pool = ThreadPoolExecutor(1, "tuning", run_in_background)  # serving comes first
        self._task: _Task | None = self._begin(None)  # torch loads while the device connects

    @property
    def problem(self) -> str | None:
        """Why it cannot tune, apart from the failures that its worker shows."""
        return self._unrecorded or self._obstacle

    def may_answer(self, start: Prompts | None) -> bool:
        is_tuning = self._task is not None and self._task.start is not None
        return is_tuning or self._may_tune or self._has_update_from(start)

    def update_for(self, start: Prompts | None) -> Transfer | None:
        """Work towards the update from `start`, and return it once ready. None stops the work."""
        if self._task and self._task.future.done():
            self._task = None
        if self._task and self._task.start:
            if start is None or start.digest != self._task.start.digest:
                self._task.cancelled.set()
            return None
        if self._has_update_from(start):
            return self._transfer
        if not self._task and not self.fatal_error:
            if start and self._may_tune:
                self._task = self._begin(start)
            elif self._tuner is None and self._worker.is_due:
                self._task = self._begin(None)
        return None

    def close(self) -> None:
        if self._task:
            self._task.cancelled.set()
        self._pool.shutdown(cancel_futures=True)

    @property
    def _may_tune(self) -> bool:
        if not self._worker.is_due or self._obstacle:
            return False
        if self._data_worker is None:
            return True
        with self._data_worker.attempt():
            return self._is_wanted()
        return False

    @property
    def _obstacle(self) -> str | None:
        if self.budget and not self.budget.allows_more:
            return _SPENT
        if not (self._shortage and self._data_worker):
            return None
        if self._data_worker.is_due:
            with self._data_worker.attempt():
                return self._shortage()
        return self._data_worker.problem

    def _has_update_from(self, start: Prompts | None) -> bool:
        update = self.local.update
        return bool(start and update and update.header.tuned_from == start.digest)

    def _begin(self, start: Prompts | None) -> _Task:
        cancelled = threading.Event()
        future = self._pool.submit(self._work, start, cancelled)
        future.add_done_callback(lambda _: self._on_done())
        return _Task(start, cancelled, future)

    def _work(self, start: Prompts | None, cancelled: threading.Event) -> None:
        try:
            self._tuner = self._tuner or self._make_tuner()
            if start:
                self._tune(self._tuner, start, cancelled)
        except CancelledError:
            log.info("Tuning stopped early")
        except Exception as error:  # such as a GPU that is out of memory
            self._failures_in_a_row += 1
            if self._is_fatal(error):
                self.fatal_error = error
            else:
                self._worker.failed(error)
        else:
            self._failures_in_a_row = 0
            self._worker.recovered()

    def _is_fatal(self, error: Exception) -> bool:
        """Someone who waits for the run to end would rather hear what to mend."""
        if self._outlives_errors or (self._shortage and isinstance(error, TooFewImagesError)):
            return False
        return isinstance(error, FedPromptError) or self._failures_in_a_row >= _TRIES

    def _tune(self, tuner: UpdateMaker, start: Prompts, cancelled: threading.Event) -> None:
        number = start.header.round + 1
        log.info("Round %d: tuning", number)
        began = time.monotonic()
        with self._shifts(cancelled.is_set) as shift:
            tuned = tuner.tune_in(shift, start, self.local.tensors)
        if self.budget:
            self._spend(self.budget, cancelled)
        local = LocalState(tuned.local_state, tuned.update, self.local.settings)
        self._store(local)
        self._transfer = Transfer.of(tuned.update.encode())
        self.local = local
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
            if cancelled.wait(_RETRY_WRITING_S):
                raise CancelledError
        self._unrecorded = None
        log.info("Epsilon spent: %.2f. %s", budget.spent, "" if budget.allows_more else _SPENT)

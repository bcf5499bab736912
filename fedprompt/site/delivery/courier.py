"""Taking the outbox's events to one receiver, in order, on a thread of its own."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from fedprompt.core.errors import StorageError
from fedprompt.core.workers import Worker
from fedprompt.identity.service import Outbox, Queued
from fedprompt.site.delivery.receiver import Receiver, RejectedError

log = logging.getLogger(__name__)

_TRIES_OF_A_REJECTED_EVENT = 3
_IDLE_S = 1.0
_SAVED_EVERY_S = 1.0


class Courier:
    """Tries an event until it arrives, and only then goes on to the next."""

    def __init__(
        self, outbox: Outbox, key: str, receiver: Receiver, clock: Callable[[], float]
    ) -> None:
        self.receiver = receiver
        self.wake = threading.Event()
        self.handled = 0  # delivered, or passed over
        self.passed_over = 0
        self._outbox = outbox
        self._key = key
        self._clock = clock
        self._waiting_since: float | None = None
        self._rejections: list[int] = []  # the turn of the last event, once for each
        self._saved_at = 0.0

    @property
    def waiting(self) -> int:
        return self._outbox.count_for(self._key)

    @property
    def delay_s(self) -> float:
        """How long its oldest event has waited. It takes no lock."""
        since = self._waiting_since
        return 0.0 if since is None else max(time.monotonic() - since, 0.0)

    def step(self, worker: Worker) -> None:
        self.wake.clear()
        self._save_now_and_then()
        self._next()  # for the delay, should connecting fail
        self.receiver.keep_connected()
        # Read afresh, as its person may have been forgotten while connecting.
        if queued := self._next():
            self._deliver(queued, worker)
        elif not worker.stopping.is_set():
            worker.recovered()
            self.wake.wait(_IDLE_S)

    def _next(self) -> Queued | None:
        queued = self._outbox.next_for(self._key)
        age_s = self._clock() - queued.stored_at if queued else None
        self._waiting_since = None if age_s is None else time.monotonic() - age_s
        return queued

    def _deliver(self, queued: Queued, worker: Worker) -> None:
        try:
            self.receiver.send(queued.body)
        except RejectedError as error:
            self._rejections = [queued.turn] * (self._rejections.count(queued.turn) + 1)
            if len(self._rejections) < _TRIES_OF_A_REJECTED_EVENT:
                raise
            self.passed_over += 1
            log.warning("%s: %s That event is passed over.", worker.name, error)
        self._outbox.mark_delivered(self._key, queued)
        self.handled += 1

    def _save_now_and_then(self) -> None:
        if time.monotonic() - self._saved_at >= _SAVED_EVERY_S:
            self._saved_at = time.monotonic()
            with suppress(StorageError):  # the gallery reports it, and delivery needs no disk
                self._outbox.save_progress()

"""Where events go."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from fedprompt.core.errors import FedPromptError
from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.job_queue import JobQueue
from fedprompt.protocol.events import Event, FrameTracked

log = logging.getLogger(__name__)

MAX_QUEUED_EVENTS = 100_000

_STALLED_AFTER_S = 2.0
_MAX_QUEUED_FRAMES = 64  # each holds a picture


class Sink(Protocol):
    """Is offered every event, in order, on one thread at a time."""

    name: str  # for logs and health reports

    def write(self, event: Event) -> bool:
        """Return whether anything went out, as only that shows a recovery from a failure."""

    def close(self) -> None: ...


class SupervisedSink:
    """A sink whose errors go no further than its worker."""

    def __init__(self, sink: Sink, worker: Worker) -> None:
        self._sink = sink
        self.worker = worker
        self.may_stall: bool = getattr(sink, "may_stall", False)

    def write(self, event: Event) -> None:
        # With no backoff, which would lose events that could have been written.
        try:
            if self._sink.write(event):
                self.worker.recovered()
        except Exception as error:
            self.worker.failed(error)

    def close(self) -> None:
        try:
            self._sink.close()
        except Exception as error:
            self.worker.failed(error)


class QueuedSinks:
    """Sinks that may wait, for the gallery's outbox or a pipe, on threads of their own.

    Each event passes through the sinks in their order before the next. One that `may_stall`, as a
    pipe does, has a queue to itself, so that it holds up no other, and no stop.
    """

    def __init__(self, sinks: Sequence[SupervisedSink]) -> None:
        groups = [[own for own in sinks if not own.may_stall]]
        groups += [[own] for own in sinks if own.may_stall]
        self._queues = {JobQueue("events"): group for group in groups if group}

    def write(self, event: Event) -> None:
        is_frame = isinstance(event, FrameTracked)  # which only has a sink catch up
        for jobs, sinks in self._queues.items():
            if len(jobs) < (_MAX_QUEUED_FRAMES if is_frame else MAX_QUEUED_EVENTS):
                jobs.add(partial(_write, sinks, event))
            elif not is_frame:
                for sink in sinks:
                    sink.worker.failed(FedPromptError("Events are lost, as an output takes none."))

    def wait(self, *, is_patient: bool = True) -> None:
        """Return once all is written. Unless it `is_patient`, it gives up on a stalled pipe."""
        for jobs, sinks in list(self._queues.items()):
            if not jobs.wait(None if is_patient or not sinks[0].may_stall else _STALLED_AFTER_S):
                log.warning("%d events are not written, as nobody reads their pipe.", len(jobs) + 1)
                del self._queues[jobs]

    def close(self) -> None:
        self.wait(is_patient=False)
        while self._queues:
            jobs, sinks = self._queues.popitem()
            jobs.close()
            for sink in reversed(sinks):
                sink.close()


def _write(sinks: Sequence[SupervisedSink], event: Event) -> None:
    for sink in sinks:
        sink.write(event)

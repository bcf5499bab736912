"""Where events go."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

from fedprompt.core.errors import FedPromptError
from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.job_queue import JobQueue
from fedprompt.protocol.events import Event, FrameTracked

MAX_QUEUED_EVENTS = 100_000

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
    """Sinks that may wait, for the gallery's outbox or a pipe, on a thread of their own.

    Each event passes through all of them in their order before the next.
    """

    def __init__(self, sinks: Sequence[SupervisedSink]) -> None:
        self._sinks = list(sinks)
        self._jobs = JobQueue("events")

    def write(self, event: Event) -> None:
        is_frame = isinstance(event, FrameTracked)  # which only has a sink catch up
        if len(self._jobs) < (_MAX_QUEUED_FRAMES if is_frame else MAX_QUEUED_EVENTS):
            self._jobs.add(partial(self._write, event))
        elif not is_frame:
            for sink in self._sinks:
                sink.worker.failed(FedPromptError("Events are lost, as an output takes none."))

    def wait(self, *, is_patient: bool = True) -> None:
        self._jobs.wait()

    def close(self) -> None:
        self._jobs.close()
        while self._sinks:
            self._sinks.pop().close()

    def _write(self, event: Event) -> None:
        for sink in self._sinks:
            sink.write(event)

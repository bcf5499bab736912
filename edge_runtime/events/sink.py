"""Where events go."""

from typing import Protocol

from fedprompt.core.workers import Worker
from fedprompt.protocol.events import Event


class Sink(Protocol):
    """Is offered every event, in order, on the cameras' thread."""

    name: str  # for logs and health reports

    def write(self, event: Event) -> bool:
        """Return whether anything went out, as only that shows a recovery from a failure."""

    def close(self) -> None: ...


class SupervisedSink:
    """A sink whose errors go no further than its worker."""

    def __init__(self, sink: Sink, worker: Worker) -> None:
        self._sink = sink
        self._worker = worker

    def write(self, event: Event) -> None:
        # With no backoff, which would lose events that could have been written.
        try:
            if self._sink.write(event):
                self._worker.recovered()
        except Exception as error:
            self._worker.failed(error)

    def close(self) -> None:
        try:
            self._sink.close()
        except Exception as error:
            self._worker.failed(error)

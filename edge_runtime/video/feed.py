"""One source's frames, as the pipeline takes them."""

from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.sources.source import Source


class Feed:
    """Reads one frame ahead. An error ends a file, and only pauses a stream."""

    def __init__(self, source: Source, worker: Worker) -> None:
        self.source = source
        self._worker = worker
        self._next: Frame | None = None
        self._is_broken = False

    @property
    def has_ended(self) -> bool:
        return self._next is None and (self._is_broken or self.source.has_ended)

    def peek(self) -> Frame | None:
        if self._next is None and not self.has_ended and self._worker.is_due:
            try:
                self._next = self.source.next_frame()
            except Exception as error:
                self._worker.failed(error)
                self._is_broken = not self.source.is_live
            if self._next:
                self._worker.recovered()
        return self._next

    def take(self) -> Frame | None:
        frame = self._next
        self._next = None
        return frame

"""The frames between a source's thread and the pipeline."""

import threading
from collections import deque

from fedprompt.edge_runtime.video.frames import Frame

MAX_DELAY_S = 0.5
MAX_LIVE_FRAMES = 32
MAX_RECORDED_FRAMES = 4


class FrameQueue:
    """A bounded queue. Live frames push out the oldest, and recorded ones wait for room."""

    def __init__(self, wake: threading.Event) -> None:
        self.is_closed = False
        self._wake = wake
        self._frames: deque[Frame] = deque(maxlen=MAX_LIVE_FRAMES)
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._frames)

    def put_live(self, frame: Frame) -> None:
        with self._changed:
            self._frames.append(frame)
            while frame.seconds - self._frames[0].seconds > MAX_DELAY_S:
                self._frames.popleft()
        self._wake.set()

    def put_recorded(self, frame: Frame) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.is_closed or len(self) < MAX_RECORDED_FRAMES)
            self._frames.append(frame)
        self._wake.set()

    def take(self) -> Frame | None:
        with self._changed:
            self._changed.notify()
            return self._frames.popleft() if self._frames else None

    def close(self) -> None:
        """No more frames are wanted, or none will come."""
        with self._changed:
            self.is_closed = True
            self._changed.notify()
        self._wake.set()

"""The frames between a source's thread and the pipeline."""

import threading
from collections import deque

from fedprompt.edge_runtime.video.frames import Frame

MAX_DELAY_S = 0.5

_MAX_LIVE_FRAMES = 32
_MAX_RECORDED_FRAMES = 4


class FrameQueue:
    """A bounded queue. Live frames push out the oldest, and recorded ones wait for room."""

    def __init__(self) -> None:
        self._frames: deque[Frame] = deque(maxlen=_MAX_LIVE_FRAMES)
        self._changed = threading.Condition()
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._frames)

    def put_live(self, frame: Frame) -> None:
        with self._changed:
            self._frames.append(frame)
            while frame.seconds - self._frames[0].seconds > MAX_DELAY_S:
                self._frames.popleft()

    def put_recorded(self, frame: Frame) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or len(self) < _MAX_RECORDED_FRAMES)
            self._frames.append(frame)
            self._changed.notify_all()

    def take(self, *, wait: bool) -> Frame | None:
        """With `wait`, it gives None only once it is closed and empty."""
        with self._changed:
            if wait:
                self._changed.wait_for(lambda: self._is_closed or len(self) > 0)
            self._changed.notify_all()
            return self._frames.popleft() if self._frames else None

    def close(self) -> None:
        """End all waiting."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

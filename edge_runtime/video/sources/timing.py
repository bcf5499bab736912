"""The clocks of a source: its frames' times, the pace of HLS, and how long to wait for video."""

import math
import threading
import time

from fedprompt.edge_runtime.video.sources.failures import NoVideoError

TIMEOUT_S = 10.0  # without a picture, after which a stream counts as disconnected
LONG_TIMEOUT_S = 30.0  # the same for the first key frame, and for HLS between its segments

_LEAST_STEP_S = 0.001
_JITTER_S = 1.0  # a timestamp that goes back by less is out of order, and not a new start
_CATCH_UP = 1.25  # the speed of playing, which makes up for the time that requests take


class Timeline:
    """Turns timestamps into seconds that always rise, whatever the timestamps do."""

    def __init__(self, first_s: float = 0.0) -> None:
        self._first_s = first_s
        self._seconds: float | None = None
        self._stamp_s: float | None = None
        self._offset_s = math.inf  # from a timestamp to seconds

    def place(self, stamp_s: float | None, likely_step_s: float, max_step_s: float) -> float:
        """Return the next frame's seconds. The likely step stands in for a useless timestamp."""
        last_s = self._seconds
        guess_s = self._first_s if last_s is None else last_s + max(likely_step_s, _LEAST_STEP_S)
        if stamp_s is None or stamp_s == self._stamp_s:
            self._seconds = guess_s
            return guess_s
        self._stamp_s = stamp_s
        seconds = stamp_s + self._offset_s
        if last_s is not None and -_JITTER_S < seconds - last_s < max_step_s:
            self._seconds = seconds if seconds > last_s else last_s + _LEAST_STEP_S
        else:
            self._offset_s = guess_s - stamp_s
            self._seconds = guess_s
        return self._seconds


class Pacer:
    """Spreads frames that arrive in bursts over the time that they took to record."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._due = -math.inf

    def delay_s(self, seconds: float, now: float) -> float:
        """How long to hold a frame. After a late one, the rest are as much later."""
        self._due = max(now, self._due + (seconds - self._seconds) / _CATCH_UP)
        self._seconds = seconds
        return self._due - now


class Watchdog:
    """Ends a connection that gives no pictures. Sound alone would keep FFmpeg reading for ever."""

    def __init__(self, stopping: threading.Event) -> None:
        self._timeout_s = TIMEOUT_S
        self._limit_s = LONG_TIMEOUT_S
        self._stopping = stopping
        self._fed_at = time.monotonic()

    def allow(self, timeout_s: float) -> None:
        self._timeout_s = self._limit_s = timeout_s

    def feed(self) -> None:
        self._fed_at = time.monotonic()
        self._limit_s = self._timeout_s

    def check(self) -> None:
        if self._stopping.is_set():
            raise NoVideoError("it is being closed")
        if time.monotonic() - self._fed_at > self._limit_s:
            raise NoVideoError(f"no picture for {self._limit_s:g} s", "Check the camera.")

    def rest(self, seconds: float) -> None:
        self._stopping.wait(seconds)

"""The clocks of a source: its frames' times, the pace of HLS, and how long to wait for video."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import TypeVar

from fedprompt.edge_runtime.video.sources.failures import NoVideoError

T = TypeVar("T")

TIMEOUT_S = 10.0  # without a picture, after which a stream counts as disconnected
LONG_TIMEOUT_S = 30.0  # the same for the first key frame, and for HLS between its segments

_LEAST_STEP_S = 0.001
_JITTER_S = 1.0  # a timestamp that goes back by less is out of order, and not a new start
_LONGEST_WILD_RUN = 30  # frames
_STEADY_RUN = 3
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


def without_wild_stamps(
    stamped: Iterable[tuple[float | None, T]], period_s: float
) -> Iterator[tuple[float | None, T]]:
    """Pass on frames with their timestamps, but with None for any that damage has made up.

    A leap may be a true gap, as a recorder that saves on motion leaves, so the frames after one
    are read ahead. It was wild if their timestamps leap back to the course that it left. So was a
    lone first or last timestamp that lies far from all the rest.
    """
    source = iter(stamped)
    ahead: deque[tuple[float | None, T]] = deque()
    last_s: float | None = None  # the newest that was sound
    is_steady = False
    leap_s = max(_JITTER_S, 2 * period_s)

    def stamps_ahead(count: int) -> list[float]:
        ahead.extend(islice(source, max(count - len(ahead), 0)))
        return [stamp for stamp, _ in islice(ahead, count) if stamp is not None]

    while stamps_ahead(1) or ahead:
        stamp_s, frame = ahead.popleft()
        if stamp_s is None:
            is_wild = False
        elif last_s is None:
            is_wild = _is_far_from_a_run(stamp_s, stamps_ahead(_STEADY_RUN), leap_s)
        elif abs(stamp_s - last_s) > leap_s:
            later = stamps_ahead(_LONGEST_WILD_RUN)
            is_wild = _leaps_back(last_s, [stamp_s, *later], leap_s) if later else is_steady
        else:
            is_wild = False
        if stamp_s is not None and not is_wild:
            is_steady = last_s is not None and abs(stamp_s - last_s) <= leap_s
            last_s = stamp_s
        yield None if is_wild else stamp_s, frame


def _leaps_back(course_s: float, stamps: list[float], leap_s: float) -> bool:
    """Whether a later timestamp goes on from `course_s`, and not from the first of them."""
    is_ahead = stamps[0] > course_s
    for count, (before, stamp) in enumerate(pairwise(stamps), 2):
        has_leapt = before - stamp > leap_s if is_ahead else abs(stamp - before) > leap_s
        if has_leapt and 0 < stamp - course_s <= count * leap_s:
            return True
    return False


def _is_far_from_a_run(stamp_s: float, later: list[float], leap_s: float) -> bool:
    is_run = len(later) == _STEADY_RUN and all(abs(b - a) <= leap_s for a, b in pairwise(later))
    return is_run and abs(later[0] - stamp_s) > leap_s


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

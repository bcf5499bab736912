"""When a device with cameras tunes: while nobody is in view, and for so many hours a day."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from fedprompt.core.errors import CancelledError
from fedprompt.core.progress import Cancelled

_DAY_S = 24 * 3600
_POLL_S = 0.2
_SHARE_OF_DEADLINE = 0.8  # the rest is for the upload
_LEAST_SHARE_FOR_STEPS = 0.25  # of a round's time, however long its labels took


@dataclass
class Shift:
    """One round's tuning. It waits while people are in view, and ends in time for the deadline."""

    is_cancelled: Cancelled
    is_busy: Callable[[], bool] = lambda: False
    length_s: float = math.inf
    waited_s: float = field(default=0.0, init=False)

    def __post_init__(self) -> None:
        self._ends_at = time.monotonic() + self.length_s

    def give_way(self) -> bool:
        """Wait until the cameras are quiet, and return whether to give up instead."""
        return not self._wait_for_quiet() or self.is_cancelled()

    def steps(self, count: int) -> Iterator[float]:
        """Before each step, give the share of the round that is over, by steps or by the clock."""
        began = time.monotonic()
        self._ends_at = max(self._ends_at, began + _LEAST_SHARE_FOR_STEPS * self.length_s)
        for step in range(count):
            is_quiet = self._wait_for_quiet()
            if self.is_cancelled() or not (is_quiet or step):
                raise CancelledError
            by_the_clock = (time.monotonic() - began) / (self._ends_at - began)
            if step and by_the_clock >= 1:
                return
            yield max((step + 0.5) / count, min(by_the_clock, 1))

    def _wait_for_quiet(self) -> bool:
        """Return False if the time ran out, or the round was cancelled, before it came."""
        while self.is_busy():
            if self.is_cancelled() or time.monotonic() >= self._ends_at:
                return False
            time.sleep(_POLL_S)
            self.waited_s += _POLL_S
        return True


class Schedule:
    """Says whether tuning may begin, and keeps count of the day's hours."""

    def __init__(
        self,
        seen_at: Callable[[], float],  # when someone was last in view, on the monotonic clock
        *,
        quiet_s: float,
        hours_a_day: float,
    ) -> None:
        self._seen_at = seen_at
        self._quiet_s = quiet_s
        self._budget_s = 3600 * hours_a_day
        self._worked = deque[tuple[float, float]]()  # when each round ended, and its seconds

    @property
    def is_open(self) -> bool:
        since = time.monotonic() - _DAY_S
        worked_s = sum(seconds for ended, seconds in list(self._worked) if ended > since)
        return worked_s < self._budget_s and not self._is_busy()

    @contextmanager
    def shift(
        self, cancelled: Cancelled, *, gives_way: bool, deadline_s: float | None
    ) -> Iterator[Shift]:
        began = time.monotonic()
        length_s = _SHARE_OF_DEADLINE * deadline_s if deadline_s else math.inf
        shift = Shift(cancelled, lambda: gives_way and self._is_busy(), length_s)
        try:
            yield shift
        finally:
            now = time.monotonic()
            self._worked.append((now, now - began - shift.waited_s))
            while self._worked[0][0] < now - _DAY_S:
                self._worked.popleft()

    def _is_busy(self) -> bool:
        return time.monotonic() - self._seen_at() < self._quiet_s

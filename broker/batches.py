"""Work that costs less in groups, or must not run beside itself."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Generic, TypeVar

T = TypeVar("T")


class Batches(Generic[T]):
    """Hands items to `work` on a pool, one call at a time, with all that came during the last.

    No item waits for a group to fill. `work` must handle its own errors.
    """

    def __init__(self, pool: Executor, work: Callable[[list[T]], None]) -> None:
        self._pool = pool
        self._work = work
        self._lock = threading.Lock()
        self._waiting: list[T] = []
        self._is_working = False

    def add(self, item: T) -> None:
        """Safe from any thread."""
        with self._lock:
            self._waiting.append(item)
            if not self._is_working:
                self._pool.submit(self._work_off)
                self._is_working = True

    def _work_off(self) -> None:
        while batch := self._take():
            self._work(batch)

    def _take(self) -> list[T]:
        with self._lock:
            batch = self._waiting
            self._waiting = []
            self._is_working = bool(batch)
        return batch

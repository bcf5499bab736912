"""Supervised workers: an error is logged once, shown, and tried again, and stops nothing else."""

import logging
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from fedprompt.core.errors import FedPromptError, first_line

log = logging.getLogger(__name__)

FIRST_BACKOFF_S = 1.0
MAX_BACKOFF_S = 60.0
SHOWN_S = 30.0  # of an incident: long enough for a device's next heartbeat to meet it again
_STABLE_S = 60.0  # without a failure, after which the next one is news again

T = TypeVar("T")


@dataclass(frozen=True)
class WorkerState:
    """How one worker is doing."""

    name: str
    state: Literal["running", "restarting"]
    failures: int  # since the program started
    problem: str | None


class Worker:
    """One job's record of failures, which decides when it may try again."""

    def __init__(self, name: str, max_backoff_s: float | None = None) -> None:
        self.name = name
        self.stopping = threading.Event()
        self.problem: str | None = None
        self._max_backoff_s = max_backoff_s or MAX_BACKOFF_S
        self._failures = 0
        self._backoff_s = 0.0
        self._retry_at = float("-inf")
        self._logged: set[str] = set()

    @property
    def state(self) -> WorkerState:
        problem = self.problem
        state: Literal["running", "restarting"] = "restarting" if problem else "running"
        return WorkerState(self.name, state, self._failures, problem)

    @property
    def backoff_left_s(self) -> float:
        return max(0.0, self._retry_at - time.monotonic()) if self.problem else 0.0

    @property
    def is_due(self) -> bool:
        """False while it backs off after a failure."""
        return not self.backoff_left_s

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Record how the block ends. An error in it goes no further."""
        try:
            yield
        except Exception as error:
            self.failed(error)
        else:
            self.recovered()

    def failed(self, error: BaseException) -> None:
        """Show the error until the next success, and back off."""
        if self._is_stable:
            self._backoff_s = 0.0
        self._backoff_s = min(max(2 * self._backoff_s, FIRST_BACKOFF_S), self._max_backoff_s)
        self.record(error, "Trying again.")
        self._retry_at += self._backoff_s
        self.problem = f"{self.name}: {describe(error)}"

    def record(self, error: BaseException, outcome: str) -> None:
        """Count an error that needs no retry. It is logged unless it repeats a recent one."""
        if self._is_stable:
            self._logged.clear()
        self._failures += 1
        self._retry_at = time.monotonic()
        if (origin := _origin_of(error)) in self._logged:
            return
        self._logged.add(origin)
        if isinstance(error, FedPromptError):  # which says all that there is to say
            log.warning("%s: %s %s", self.name, error, outcome)
        else:
            log.error("%s: %s %s", self.name, describe(error), outcome, exc_info=error)

    def recovered(self) -> None:
        """Clear the problem. A lasting step, such as reading a stream, calls this once it works."""
        self.problem = None

    def rest(self, seconds: float) -> None:
        """Sleep, but not beyond a request to stop."""
        self.stopping.wait(seconds)

    @property
    def _is_stable(self) -> bool:
        return not self.problem and time.monotonic() - self._retry_at > _STABLE_S


class Incidents:
    """The errors of a job that handles separate messages or requests, and so never backs off.

    Each stays on show for a while, since the next request's success proves nothing.
    """

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._failed_at = float("-inf")

    def note(self, error: BaseException, now: float) -> None:
        self._failed_at = now
        self._worker.failed(error)

    def expire(self, now: float) -> None:
        if now - self._failed_at >= SHOWN_S:
            self._worker.recovered()


class Supervisor:
    """Runs a program's long-lived threads, and knows how all of its workers are doing."""

    def __init__(self) -> None:
        self._workers: list[Worker] = []
        self._parts: dict[str, Supervisor] = {}

    def part(self, name: str) -> "Supervisor":
        """Make one for some of its workers, in place of any earlier part of that name."""
        self._parts = self._parts | {name: Supervisor()}
        return self._parts[name]

    def worker(self, name: str, *, max_backoff_s: float | None = None) -> Worker:
        """Register a job that has no thread of its own, in place of any worker of that name."""
        worker = Worker(name, max_backoff_s)
        self._workers = [*(other for other in self._workers if other.name != name), worker]
        return worker

    @contextmanager
    def running(
        self,
        name: str,
        step: Callable[[Worker], object],
        *,
        wake: Callable[[], object] | None = None,
        max_backoff_s: float | None = None,
        patience_s: float | None = None,
    ) -> Iterator[Worker]:
        """Call `step` over and over on a thread, until the block ends or `stopping` is set.

        `wake` interrupts a step that waits. A step that cannot be interrupted is left behind
        after `patience_s`.
        """
        worker = self.worker(name, max_backoff_s=max_backoff_s)
        may_be_left = patience_s is not None
        thread = threading.Thread(
            target=_repeat, args=(step, worker), name=name, daemon=may_be_left
        )
        try:
            thread.start()  # it waits for the thread, so a Ctrl-C may well land in it
            yield worker
        finally:
            worker.stopping.set()
            if wake:
                wake()
            if thread.is_alive():
                thread.join(patience_s)

    def states(self) -> list[WorkerState]:
        of_parts = [state for part in self._parts.values() for state in part.states()]
        return [worker.state for worker in self._workers] + of_parts

    def problems(self) -> list[str]:
        return [state.problem for state in self.states() if state.problem]


def describe(error: BaseException) -> str:
    """Put an error in a sentence or two, for a log line or a health report."""
    if isinstance(error, FedPromptError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {first_line(error)}."


def _repeat(step: Callable[[Worker], object], worker: Worker) -> None:
    while not worker.stopping.wait(worker.backoff_left_s):
        try:
            step(worker)
        except BaseException as error:  # a library's sys.exit would end the thread in silence
            worker.failed(error)
        else:
            worker.recovered()


def _origin_of(error: BaseException) -> str:
    """The same for each repeat of one fault, whatever values its message holds."""
    places = [f"{f.filename}:{f.lineno}" for f in traceback.extract_tb(error.__traceback__)[-1:]]
    return " ".join([type(error).__name__, *places])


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
        """Queue an item. Safe from any thread."""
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

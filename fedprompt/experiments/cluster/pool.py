"""Hands tasks to workers, and to others when those die. It knows nothing of Ray or of torch."""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol

from fedprompt.core.errors import CancelledError, FedPromptError

log = logging.getLogger(__name__)

MAX_LOSSES = 4  # of workers, by one task or in a row while starting
_JOIN_S = 10.0


class WorkerLostError(Exception):
    """A worker's process or its node has died."""


class Worker(Protocol):
    """A process somewhere in the cluster."""

    def wait_until_ready(self) -> None:
        """Block until the cluster has found room for it, and it has started."""

    def call(self, request: bytes, files: Mapping[str, Any]) -> bytes:
        """Answer a request. It fetches those of the files that its node lacks."""

    def stop(self) -> None:
        """End it, and any call that is waiting for it."""


class Cluster(Protocol):
    """What an experiment needs of Ray."""

    def capacity(self) -> int:
        """How many workers there should be, which changes as nodes join and leave."""

    def share(self, content: bytes) -> Any:
        """A handle by which any worker can fetch the content."""

    def new_worker(self) -> Worker:
        """Ask for a worker, without waiting for it."""


@dataclass(kw_only=True, eq=False)
class Task:
    """One request, with what decides which worker should take it."""

    label: str
    encode: Callable[[], bytes]  # called late, so that the queue holds no copies of the prompts
    files: Mapping[str, Any]
    run: str  # a worker that has its model loaded saves the loading
    device: str | None = None  # and one that tuned it before may have its features
    losses: int = 0
    reply: Future[bytes] = field(default_factory=Future)


class Pool:
    """A queue of tasks, and a thread for each worker that feeds it from there."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._changed = threading.Condition()
        self._queue: list[Task] = []
        self._unanswered: set[Task] = set()
        self._threads: list[threading.Thread] = []
        self._workers: set[Worker] = set()
        self._ready: set[Worker] = set()
        self._last_worker: dict[str, Worker] = {}  # by device
        self._error: BaseException | None = None
        self._answered = 0

    @property
    def size(self) -> int:
        return len(self._threads)

    def grow(self) -> None:
        """Ask for workers up to the cluster's capacity. Those of a lost node stay asked for."""
        for _ in range(self._cluster.capacity() - self.size):
            self._threads.append(threading.Thread(target=self._keep_a_worker, daemon=True))
            self._threads[-1].start()

    def submit(self, task: Task) -> Future[bytes]:
        with self._changed:
            self.raise_if_failed()
            self._queue.append(task)
            self._unanswered.add(task)
            self._changed.notify_all()
        return task.reply

    def describe(self) -> str:
        with self._changed:
            return (
                f"{len(self._ready)} of {self.size} workers are up; "
                f"{self._answered} tasks are done, and {len(self._queue)} wait for a worker"
            )

    def fail(self, error: BaseException) -> None:
        """Give this error to every task, now and later. The first error is the one that counts."""
        with self._changed:
            self._error = self._error or error
            for task in self._unanswered:
                task.reply.set_exception(self._error)
            self._unanswered.clear()
            self._queue.clear()
            self._changed.notify_all()

    def raise_if_failed(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        self.fail(CancelledError())
        with self._changed:
            workers = list(self._workers)
            self._workers.clear()
        for worker in workers:
            worker.stop()
        for thread in self._threads:
            thread.join(_JOIN_S)

    def _keep_a_worker(self) -> None:
        failed_starts = 0
        try:
            while worker := self._new_worker():
                try:
                    worker.wait_until_ready()
                    failed_starts = 0
                    self._feed(worker)
                    return
                except WorkerLostError as error:
                    self._forget(worker)
                    if (failed_starts := failed_starts + 1) > MAX_LOSSES:
                        raise FedPromptError(
                            f"Workers keep dying as they start: {error}. "
                            "Look in Ray's logs on their nodes for the cause."
                        ) from error
        except Exception as error:
            self.fail(error)

    def _new_worker(self) -> Worker | None:
        with self._changed:
            if self._error:
                return None
            worker = self._cluster.new_worker()
            self._workers.add(worker)
            return worker

    def _forget(self, worker: Worker) -> None:
        worker.stop()  # it may only be out of reach
        with self._changed:
            self._workers.discard(worker)
            self._ready.discard(worker)

    def _feed(self, worker: Worker) -> None:
        with self._changed:
            self._ready.add(worker)
        run = None
        while task := self._take(worker, run):
            run = task.run
            try:
                reply = worker.call(task.encode(), task.files)
            except WorkerLostError as error:
                self._try_again(task, error)
                raise
            with self._changed:
                if task in self._unanswered:
                    self._unanswered.remove(task)
                    self._answered += 1
                    task.reply.set_result(reply)

    def _take(self, worker: Worker, run: str | None) -> Task | None:
        """The oldest of the tasks that suit this worker best."""

        def cost(task: Task) -> tuple[bool, bool]:
            return task.run != run, self._last_worker.get(task.device or "", worker) is not worker

        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._error)
            if self._error:
                return None
            task = min(self._queue, key=cost)
            self._queue.remove(task)
            if task.device:
                self._last_worker[task.device] = worker
            return task

    def _try_again(self, task: Task, error: WorkerLostError) -> None:
        with self._changed:
            if self._error:
                return
            task.losses += 1
            if task.losses >= MAX_LOSSES:
                raise FedPromptError(
                    f"{task.label}: {task.losses} workers died on this task: {error}. If memory "
                    "ran out, use fewer --workers. Run the command again to resume."
                ) from error
            log.warning("%s: its worker was lost, so it runs again (%s)", task.label, error)
            self._last_worker.pop(task.device or "", None)
            self._queue.insert(0, task)
            self._changed.notify_all()

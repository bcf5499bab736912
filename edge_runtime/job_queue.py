"""Work that the video thread hands over, so that it waits for no disk and no lock."""

import logging
import queue
import threading
import time
from collections.abc import Callable

log = logging.getLogger(__name__)

under_way: dict[int, float] = {}  # for the watchdog: when each queue's thread began its job


class JobQueue:
    """Runs jobs in order, on one thread of its own. A job deals with its own errors."""

    def __init__(self, name: str) -> None:
        self._jobs = queue.Queue[Callable[[], object] | None]()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def __len__(self) -> int:
        return self._jobs.qsize()

    def add(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)

    def wait(self, patience_s: float | None = None) -> bool:
        """Return True once all that was added is done, or False once a job takes too long."""
        done = threading.Event()
        self.add(done.set)
        while self._thread.is_alive():
            waiting = len(self)
            if done.wait(patience_s):
                break
            if len(self) == waiting:
                return False
        return True

    def close(self) -> None:
        """Finish what was added, and end the thread."""
        self._jobs.put(None)
        self._thread.join()

    def _run(self) -> None:
        while job := self._jobs.get():
            under_way[threading.get_ident()] = time.monotonic()
            try:
                job()
            except Exception:  # or all later ones would wait for ever
                log.exception("%s: a job failed", self._thread.name)
            finally:
                del under_way[threading.get_ident()]
                self._jobs.task_done()

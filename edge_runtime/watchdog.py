"""Noticing that the pipeline hangs, and having systemd or Docker restart the device."""

import faulthandler
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from fedprompt.core.errors import FedPromptError
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.edge_runtime import job_queue

HUNG_AFTER_S = 60.0  # without systemd; with it, half of WatchdogSec
EXIT_VARIABLE = "FEDPROMPT_EXIT_WHEN_HUNG"  # 1 for a supervisor that restarts only what exits

_CHECKS_IN_A_LIMIT = 4
_SHOWN_CALLS = 3


class Watchdog:
    """Tells systemd that all is well, for as long as no watched step has lasted too long.

    Only steps are watched, with the jobs that they hand to other threads. Building an engine,
    scoring and flushing may take any time, and so may a job while `is_repairing`.
    """

    def __init__(self, is_repairing: Callable[[], bool] = lambda: False) -> None:
        self._is_repairing = is_repairing
        self._socket = os.environ.get("NOTIFY_SOCKET", "")
        self._exits = os.environ.get(EXIT_VARIABLE) == "1"
        timeout_s = _systemd_timeout_s()
        self._limit_s = timeout_s / 2 if timeout_s else HUNG_AFTER_S
        self._step: tuple[float, int] | None = None  # when it began, and on which thread

    @contextmanager
    def running(self, supervisor: Supervisor) -> Iterator[None]:
        """Enter it last: it says that the device is ready."""
        self._notify("READY=1")
        try:
            with supervisor.running("watchdog", self._check, max_backoff_s=1.0):
                yield
        finally:
            self._notify("STOPPING=1")
            if self._exits:
                faulthandler.cancel_dump_traceback_later()

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._step = self._step or (time.monotonic(), threading.get_ident())
        try:
            yield
        finally:
            jobs = [(began, thread) for thread, began in job_queue.under_way.copy().items()]
            hung = [job for job in jobs if time.monotonic() - job[0] > self._limit_s]
            self._step = min(hung) if hung and not self._is_repairing() else None

    def _check(self, worker: Worker) -> None:
        step = self._step
        if step and time.monotonic() - step[0] > self._limit_s:
            raise FedPromptError(
                f"The video pipeline has hung for over {self._limit_s:g} s, "
                f"in {_calls_of(step[1])}. Restart the device."
            )
        worker.recovered()
        self._notify("WATCHDOG=1")
        if self._exits:  # each call replaces the last, and its timer needs no GIL
            faulthandler.dump_traceback_later(2 * self._limit_s, exit=True)
        worker.rest(self._limit_s / _CHECKS_IN_A_LIMIT)

    def _notify(self, state: str) -> None:
        """As sd_notify(3) does."""
        if not self._socket.startswith(("/", "@")):
            return
        address = "\0" + self._socket[1:] if self._socket[0] == "@" else self._socket
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(state.encode(), socket.MSG_DONTWAIT, address)


def _systemd_timeout_s() -> float | None:
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    is_ours = os.environ.get("WATCHDOG_PID") in (None, str(os.getpid()))
    return int(microseconds) / 1e6 if is_ours and microseconds.isdecimal() else None


def _calls_of(thread: int) -> str:
    """The innermost first."""
    frame = sys._current_frames().get(thread)  # noqa: SLF001 (documented, despite its name)
    calls = traceback.extract_stack(frame, _SHOWN_CALLS)
    places = (f"{own.name} ({own.filename.rpartition('/')[2]}:{own.lineno})" for own in calls)
    return " from ".join(reversed(list(places)))

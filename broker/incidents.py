"""Errors of a job that handles separate messages or requests, and so must never back off."""

from fedprompt.core.workers import Worker

SHOWN_S = 30.0  # long enough for a device's next heartbeat to meet the same error


class Incidents:
    """Keeps an error on show for a while, since the next request's success proves nothing."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._failed_at = float("-inf")

    def note(self, error: BaseException, now: float) -> None:
        self._failed_at = now
        self._worker.failed(error)

    def expire(self, now: float) -> None:
        if now - self._failed_at >= SHOWN_S:
            self._worker.recovered()

"""Waiting out a full or failing disk."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from fedprompt.core.errors import StorageError
from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import SHOWN_S

log = logging.getLogger(__name__)

_RETRY_S = 5.0


class DiskHealth:
    """Remembers the last failed write, and says when to try again."""

    def __init__(self) -> None:
        self._error = ""
        self._failed_at = float("-inf")
        self._reminders = Reminders(log)

    @contextmanager
    def guarded(self, now: float) -> Iterator[None]:
        """A failed write ends the block, and goes no further."""
        try:
            yield
        except StorageError as error:
            self.failed(error, now)

    def failed(self, error: StorageError, now: float) -> None:
        if not self.problem(now):
            self._error = str(error)
        self._failed_at = now
        self._reminders.warn("", f"{self._error} Trying again every few seconds.")

    def may_write(self, now: float) -> bool:
        return now - self._failed_at >= _RETRY_S

    def problem(self, now: float) -> str | None:
        return self._error if now - self._failed_at < SHOWN_S else None

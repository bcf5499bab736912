"""Log lines about a state that lasts, without one line for every time it is noticed."""

import logging
import time

_INTERVAL_S = 30.0
_MAX_SUBJECTS = 1024


class Reminders:
    """Logs each subject's line when it changes, and otherwise every 30 s at most."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._said: dict[str, tuple[str, float]] = {}

    def say(self, subject: str, text: str, level: int = logging.INFO) -> None:
        """Log `text` if it is news about the subject, or was last said a while ago."""
        now, last = time.monotonic(), self._said.get(subject)
        if last and last[0] == text and now - last[1] < _INTERVAL_S:
            return
        if len(self._said) >= _MAX_SUBJECTS:
            self._said.clear()
        self._said[subject] = text, now
        self._log.log(level, "%s", text)

    def warn(self, subject: str, text: str) -> None:
        self.say(subject, text, logging.WARNING)

    def forget(self, subject: str) -> None:
        self._said.pop(subject, None)

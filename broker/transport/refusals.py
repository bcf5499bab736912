"""The latest refusals, with repeats folded together."""

import logging
import time

from fedprompt.core.records import Record
from fedprompt.core.reminders import Reminders

log = logging.getLogger(__name__)

_KEPT = 100


class Refusal(Record):
    """One reason for which a device, or a message without one, was refused."""

    at: float  # Unix time of the last
    device: str | None
    reason: str
    times: int = 1


class Refusals:
    """The log of refusals that the status shows."""

    def __init__(self) -> None:
        self.count = 0
        self._latest: dict[tuple[str | None, str], Refusal] = {}
        self._reminders = Reminders(log)

    def note(self, device: str | None, reason: str) -> None:
        self.count += 1
        before = self._latest.pop((device, reason), None)
        self._latest[device, reason] = Refusal(
            at=time.time(), device=device, reason=reason, times=before.times + 1 if before else 1
        )
        if len(self._latest) > _KEPT:
            del self._latest[next(iter(self._latest))]
        self._reminders.warn(device or "", reason if device is None else f"{device}: {reason}")

    def newest_first(self) -> list[Refusal]:
        return list(reversed(self._latest.values()))

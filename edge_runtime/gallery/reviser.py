"""When people are reviewed, and who hears of the revisions."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from fedprompt.core.errors import StorageError
from fedprompt.core.workers import Worker
from fedprompt.identity import unannounced
from fedprompt.identity.association import Association
from fedprompt.identity.database import Database
from fedprompt.identity.sightings import Revision

log = logging.getLogger(__name__)

_PEOPLE_AT_ONCE = 4  # then the cameras get their turn
_IDLE_S = 0.25
_HOLD_S = 2.0  # and as long at least until the next hold
_BACKLOG = 4  # people, from which the caller of `identify` lends a hand
# By how much a young gallery must have grown for everyone to be reviewed again.
_GROWTH = 2.0
_GROWTH_TO_SETTLE = 1.1
_QUIET_S = 60.0  # with nobody to review, after which the background settles too

Listener = Callable[[Sequence[Revision]], None]


class Reviser:
    """Works off the association's queue: in the background, on request, or when it grows long."""

    def __init__(self, database: Database, association: Association) -> None:
        self._database = database
        self._association = association
        self._listeners: list[Listener] = []
        self._held_until = float("-inf")
        self._worked_at = time.monotonic()

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        with self._database.lock:
            self._listeners.append(listener)
        try:
            yield
        finally:
            with self._database.lock:
                self._listeners.remove(listener)

    def announce(self, revisions: Sequence[Revision]) -> None:
        """Once they are stored, and under the lock, which keeps them in order."""
        if tracks := [revision for revision in revisions if revision.sighting.camera is not None]:
            for listener in self._listeners:
                listener(tracks)

    def await_more(self) -> None:
        """Another device's sightings come a few at a time. Its people are best judged whole."""
        if time.monotonic() > self._held_until + _HOLD_S:
            self.hold()

    def hold(self) -> None:
        self._held_until = time.monotonic() + _HOLD_S

    def step(self, worker: Worker) -> None:
        began = time.monotonic()
        self._announce_corrections()
        growth = _GROWTH_TO_SETTLE if began - self._worked_at > _QUIET_S else _GROWTH
        has_worked = began >= self._held_until and self._review(growth)
        worker.recovered()
        worker.rest(time.monotonic() - began if has_worked else _IDLE_S)

    def keep_up(self) -> None:
        """For a gallery that has no worker, or is fed faster than that revises."""
        if self._association.pending >= _BACKLOG:
            try:
                self._review(_GROWTH)
            except StorageError:
                pass  # the caller's own write will meet it, and say so
            except Exception:
                log.exception("A review of ids failed. The track is identified all the same.")

    def revise(self) -> None:
        while self._review(_GROWTH):
            pass

    def settle(self) -> None:
        while self._review(_GROWTH_TO_SETTLE):
            pass

    def _announce_corrections(self) -> None:
        """They stay in the file until someone listens, as a command does not."""
        with self._database.lock:
            if self._listeners:
                self.announce(unannounced.take(self._database))

    def _review(self, growth: float) -> bool:
        """Return whether anyone was waiting."""
        with self._database.lock:
            self._announce_corrections()
            self._association.queue_everyone_if_grown(growth)
            if not self._association.pending:
                return False
            self.announce(self._association.review(_PEOPLE_AT_ONCE))
            self._worked_at = time.monotonic()
            return True

"""When people are reviewed, and who hears of what has changed."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from fedprompt.core.errors import StorageError
from fedprompt.core.workers import Worker
from fedprompt.identity.linking.alerts import alert_for
from fedprompt.identity.linking.association import Association
from fedprompt.identity.linking.index import CurrentIndex
from fedprompt.identity.store import namings
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.regrouping import take_unannounced
from fedprompt.protocol.tracks import Answer, Revision

log = logging.getLogger(__name__)

_PEOPLE_AT_ONCE = 4  # then new tracks get their turn
_IDLE_S = 0.25
_REST_PER_WORK = 2  # so the background takes a third of a core at most
# People, from which the caller of `identify` lends a hand. One who waits is reviewed only once,
# however much news comes of them meanwhile, so a busy site's queue soon stops growing.
_BACKLOG = 4
_BACKLOG_BESIDE_A_WORKER = 1000
# By how much a young gallery must have grown for everyone to be reviewed again.
_GROWTH = 2.0
_GROWTH_TO_SETTLE = 1.1
_QUIET_S = 60.0  # with nobody to review, after which the background settles too

Listener = Callable[[Answer], None]


class Reviser:
    """Works off the queue of reviews: in the background, on request, or when it grows long."""

    def __init__(self, database: Database, index: CurrentIndex, association: Association) -> None:
        self.listeners: list[Listener] = []
        self.is_on_request = False  # then the background does nothing, so no result depends on it
        self._database = database
        self._index = index
        self._association = association
        self._worked_at = time.monotonic()
        self._worker: Worker | None = None

    def announce(self, answers: Iterable[Answer]) -> None:
        """Tell the listeners of what has been stored. The database's lock keeps it in order."""
        if not self.listeners:
            return
        for answer in answers:
            if isinstance(answer, Revision):
                if answer.camera is None:
                    continue
                answer = self._with_probability(answer)
            for told in filter(None, (answer, alert_for(self._database, answer))):
                for listener in self.listeners:
                    listener(told)

    def announce_corrections(self) -> None:
        """Tell of users' corrections. They wait in the file until someone listens."""
        with self._database.lock, suppress(StorageError):
            if self.listeners:
                self.announce(take_unannounced(self._database))

    def step(self, worker: Worker) -> None:
        rest_s = _IDLE_S
        self._worker = worker
        self.announce_corrections()
        if not self.is_on_request:
            self._index.rebuild_if_stale(or_old=True)
            began = time.monotonic()
            is_quiet = began - self._worked_at > _QUIET_S
            if self._review(_GROWTH_TO_SETTLE if is_quiet else _GROWTH):
                rest_s = _REST_PER_WORK * (time.monotonic() - began)
        worker.recovered()
        worker.rest(rest_s)

    def keep_up(self) -> None:
        """Review a few, for a gallery that has no worker, or is fed faster than that revises."""
        has_worker = self._worker and not (self._worker.stopping.is_set() or self.is_on_request)
        backlog = _BACKLOG_BESIDE_A_WORKER if has_worker else _BACKLOG
        if self._database.count("pending") >= backlog:
            try:
                self._review(_GROWTH)
            except StorageError:
                pass  # the caller's own write will meet it, and say so
            except Exception:
                log.exception("A review of ids failed. The track is identified all the same.")

    def review_all(self, *, settles: bool) -> None:
        self._index()  # which builds a small one anew
        self._index.rebuild_if_stale(or_old=False)
        self.announce_corrections()
        while self._review(_GROWTH_TO_SETTLE if settles else _GROWTH):
            pass

    def _with_probability(self, revision: Revision) -> Revision:
        if not revision.person.name:
            return revision
        now = namings.current(self._database, revision.key)
        return namings.with_probability(revision, (now and now.probability) or 0.0)

    def _review(self, growth: float) -> bool:
        """Review a few people, and return whether anyone was waiting."""
        with self._database.lock:
            self._association.queue_everyone_if_grown(growth)
            if not self._database.count("pending"):
                return False
            self.announce(self._association.review(_PEOPLE_AT_ONCE))
            self._worked_at = time.monotonic()
            return True

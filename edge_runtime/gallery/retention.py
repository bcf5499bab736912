"""Deleting what has expired, on a schedule of its own, so that no other work can hold it up."""

import time

from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.gallery.reindexer import Reindexer
from fedprompt.identity.database import Database
from fedprompt.identity.erasing import expire

_EVERY_S = 60.0
_CLOCK_SET_S = 3600.0  # a board without a battery starts in 1970, until it finds a time server


class Retention:
    """The worker that enforces a gallery's retention period."""

    def __init__(self, database: Database, reindexer: Reindexer) -> None:
        self._database = database
        self._reindexer = reindexer
        self._began = time.monotonic()

    def step(self, worker: Worker) -> None:
        with self._database.lock:
            expire(self._database, trusts_clock=time.monotonic() - self._began > _CLOCK_SET_S)
            self._reindexer.index().catch_up()
        worker.recovered()
        worker.rest(min(_EVERY_S, self._database.retention_s / 10))

"""Deleting what has expired, on a schedule of its own, so that no other work can hold it up."""

import time
from collections.abc import Sequence
from contextlib import suppress

from fedprompt.core.errors import CancelledError
from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.gallery.reindexer import Reindexer
from fedprompt.identity.database import Database
from fedprompt.identity.erasing import expire
from fedprompt.identity.shrinking import shrinking

_EVERY_S = 60.0
_QUICK_TO_REWRITE = 128 << 20  # bytes


class Pace:
    """Called between transactions, it leaves the file to others for as long as the last took."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._began = time.monotonic()

    def __call__(self) -> None:
        if self._worker.stopping.wait(time.monotonic() - self._began):
            raise CancelledError
        self._began = time.monotonic()


class Retention:
    """The worker that enforces a gallery's retention period."""

    def __init__(self, database: Database, reindexer: Reindexer) -> None:
        self._database = database
        self._reindexer = reindexer

    def step(self, worker: Worker) -> None:
        pace = Pace(worker)

        def after_batch(keys: Sequence[int]) -> None:
            self._reindexer.remove(keys)
            pace()

        with suppress(CancelledError):
            expire(self._database, after_batch)
            for _ in shrinking(self._database, rewrite_up_to=_QUICK_TO_REWRITE):
                pace()
            with self._database.lock:
                self._reindexer.index().catch_up()
        worker.recovered()
        worker.rest(min(_EVERY_S, self._database.retention_s / 10))

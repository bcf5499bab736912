"""Keeping a gallery's index current: after new sightings, other processes' changes, and swaps."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from fedprompt.core.errors import BrokenImageError
from fedprompt.core.prompts import Prompts
from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.gallery.crops import EmbeddedCrop, from_jpeg, prototype, version_of
from fedprompt.edge_runtime.gallery.index import PromptedIndex
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.identity.database import Database

log = logging.getLogger(__name__)

_REST_PER_WORK = 4  # so re-embedding takes a fifth of the engine's time at most
_IDLE_S = 0.25
_QUICK_TO_BUILD = 2048  # vectors


class Reindexer:
    """Embeds stored crops again after a swap, and moves the gallery to an index of them.

    The gallery stays on its old prompts until every sighting has a vector from the new.
    Swaps that come meanwhile are skipped, but for the last.
    """

    def __init__(self, database: Database, live: Embedder) -> None:
        self._database = database
        self._live = live
        database.drop_damaged_vectors(live.width)
        self._file_version = self._read_file_version()
        self._index = PromptedIndex(database, self._stored_embedder())
        self._next: Embedder | None = None
        self._to_embed = self._missing(self._index.embedder)

    @property
    def round(self) -> int | None:
        """Of the index's prompts. The heartbeat reads it, so it takes no lock."""
        return self._index.embedder.round

    @property
    def is_behind(self) -> bool:
        return self._index.version != version_of(self._live)

    def index(self) -> PromptedIndex:
        """Hold the database's lock while using it."""
        with self._database.lock:
            if self._file_version != (version := self._read_file_version()):
                self._file_version = version
                if self._database.setting("prompts_digest") != self._index.version:
                    self._index = PromptedIndex(self._database, self._stored_embedder())
                self._index.catch_up()
                self._to_embed += self._missing(self._index.embedder)
            if self._index.is_stale and len(self._index) < _QUICK_TO_BUILD:
                self._index = PromptedIndex(self._database, self._index.embedder)
            return self._index

    @contextmanager
    def embedded(
        self, crops: Sequence[bytes | EmbeddedCrop]
    ) -> Iterator[tuple[PromptedIndex, np.ndarray]]:
        """The crops' vector, and an index that it belongs to for the length of the block."""
        while True:
            embedder = self.index().embedder
            vector = prototype(embedder, crops)
            with self._database.lock:
                if (index := self.index()).embedder is embedder:
                    yield index, vector
                    return

    def step(self, worker: Worker) -> None:
        began = time.monotonic()
        has_worked = self._work()
        worker.recovered()
        rest_s = _REST_PER_WORK * (time.monotonic() - began)
        worker.rest(rest_s + (0 if has_worked else _IDLE_S))

    def _work(self) -> bool:
        """Do one small piece of work, and return whether there was any."""
        database = self._database
        index = self.index()
        if self._to_embed:
            self._embed(*self._to_embed[0])
            del self._to_embed[0]
            if not self._to_embed:
                with database.lock:
                    self.index().catch_up()
        elif self._next:
            self._move_to(self._next)
        elif self.is_behind:
            self._next = self._live.trying(self._live.prompts)
            self._to_embed += self._missing(self._next)
            log.info("Gallery: embedding %d sightings for the new prompts", len(self._to_embed))
        elif index.is_stale:
            self._move_to(index.embedder)
        else:
            return False
        return True

    def _move_to(self, embedder: Embedder) -> None:
        database = self._database
        for job in self._missing(embedder):  # seen in the meantime
            self._embed(*job)
        began = time.time()
        index = PromptedIndex(database, embedder)  # slow, so not under the lock
        with database.lock:
            with database.transaction():
                for job in self._missing(embedder):
                    self._embed(*job)
                if index.version != self._index.version:
                    database.drop_old_vectors(self._index.version, index.version)
                    store_prompts(database, embedder)
                    log.info("Gallery: now on the new prompts")
            index.catch_up()
            improved = [seen.key for seen in database.where("stored_at >= ?", began)]
            index.add(list(database.vectors(improved, index.version)))
            self._index = index
            self._next = None

    def _missing(self, embedder: Embedder) -> list[tuple[int, Embedder]]:
        return [(key, embedder) for key in self._database.without_vectors(version_of(embedder))]

    def _embed(self, key: int, embedder: Embedder) -> None:
        if jpegs := [jpeg for jpeg in self._database.crops(key) if self._is_whole(key, jpeg)]:
            self._database.put_vector(key, version_of(embedder), prototype(embedder, jpegs))

    def _is_whole(self, key: int, jpeg: bytes) -> bool:
        """A damaged crop is deleted, or it would be met again after every swap."""
        try:
            from_jpeg(jpeg)
        except BrokenImageError as error:
            self._database.delete_crop(key, jpeg)
            for seen in self._database.sightings([key]).values():
                log.warning("%s. Person %d goes on without it.", error, seen.person.number)
            return False
        return True

    def _stored_embedder(self) -> Embedder:
        content, bundle = self._database.setting("prompts"), self._live.bundle
        if not isinstance(content, bytes):
            return self._live.trying(None)
        return self._live.trying(Prompts.decode(content, self._database.path, bundle))

    def _read_file_version(self) -> int:
        """It changes when another process writes."""
        return self._database.one("PRAGMA data_version")


def store_prompts(database: Database, embedder: Embedder) -> None:
    database.set("prompts", embedder.prompts.content if embedder.prompts else None)
    database.set("prompts_digest", version_of(embedder))

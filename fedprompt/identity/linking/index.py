"""The vectors of one set of prompts, standardised by camera, in an index."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from fedprompt.identity.matching.appearance import weight_of
from fedprompt.identity.matching.nearest import VectorTable
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.matching.standardising import Standardiser
from fedprompt.identity.results import OtherPromptsError
from fedprompt.identity.store.database import Database, pages

_SIGHTINGS_OF_A_MEAN = 500  # the newest of each view
_SIGHTINGS_OF_ALL_MEANS = 16_000  # so fewer of each, where there are many views
_OLD_AFTER_S = 600.0
_TURN_S = 0.002
_QUICK_TO_BUILD = 2048  # vectors


class EmbeddingIndex:
    """Vectors by their sightings' keys, standardised by what was known when it was built.

    `drawn` holds vectors of a few different people, for a gallery that has too few.
    `table` may be one that is in use for the same prompts: its rows are then written over.
    """

    def __init__(
        self, database: Database, version: str, table: VectorTable, drawn: np.ndarray
    ) -> None:
        self.version = version
        self.table = table
        self.drawn = drawn
        self._database = database
        views = dict(database.embedded(version))
        self.standardiser = self._fit_standardiser(views)
        self.changes = 0
        self.load(list(views))
        self.changes = 0
        self._built_at = time.monotonic()
        self._built_size = len(views)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def is_stale(self) -> bool:
        """Whether it has changed so much that its camera means should be taken again."""
        return self.changes > self._built_size // 8

    @property
    def is_old(self) -> bool:
        """Whether it has changed at all, long after it was built."""
        return self.changes > 0 and time.monotonic() - self._built_at > _OLD_AFTER_S

    def standardise(self, vector: np.ndarray, view: str | None) -> np.ndarray:
        return self.standardiser(vector[None], [view])[0]

    def add(self, rows: Sequence[tuple[SightingRecord, np.ndarray]]) -> None:
        """Add their vectors, or replace them."""
        if rows:
            vectors = np.stack([vector for _, vector in rows])
            views = [seen.view for seen, _ in rows]
            self.table.put([seen.key for seen, _ in rows], self.standardiser(vectors, views))
            self.changes += len(rows)

    def load(self, keys: Sequence[int]) -> None:
        """Add vectors from the file, a page at a time, so that the lock is never held for long."""
        for number, page in enumerate(pages(keys)):
            if number:
                time.sleep(_TURN_S)  # a lock has no queue, so this thread could keep it
            with self._database.lock:
                self.add(list(self._database.vectors(page, self.version)))

    def remove(self, keys: Iterable[int]) -> None:
        for key in keys:
            if key in self.table:
                self.table.remove(key)
                self.changes += 1

    def catch_up(self) -> None:
        """Follow all that was added to the file, or deleted from it."""
        stored = self._database.with_vectors(self.version)
        self.remove(set(self.table.keys()).difference(stored))
        self.load([key for key in stored if key not in self.table])

    def _fit_standardiser(self, newest_first: dict[int, str | None]) -> Standardiser:
        keys, counts = [], Counter[str | None]()
        views = max(len(set(newest_first.values())), 1)
        limit = min(_SIGHTINGS_OF_A_MEAN, _SIGHTINGS_OF_ALL_MEANS // views)
        for key, view in newest_first.items():
            counts[view] += 1
            if counts[view] <= limit:
                keys.append(key)
        rows = list(self._database.vectors(keys, self.version))
        return Standardiser.fit(
            np.array([vector for _, vector in rows], np.float32).reshape(-1, self.drawn.shape[1]),
            [seen.view for seen, _ in rows],
            np.array([seen.person.number for seen, _ in rows], int),
            weight_of([seen.crops_seen for seen, _ in rows]),
        )


class CurrentIndex:
    """The index of the prompts that the gallery matches with, built when it is first needed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._drawn: dict[object, np.ndarray] = {}  # by the bundle and prompts that made them
        self._index: EmbeddingIndex | None = None

    @property
    def version(self) -> str:
        return str(self._database.setting("prompts_digest"))

    def __call__(self, version: str | None = None) -> EmbeddingIndex:
        """Give it, if it is of these prompts. Hold the database's lock while using it."""
        with self._database.lock:
            if version not in (None, self.version) or self._model not in self._drawn:
                raise OtherPromptsError("The gallery has moved to other prompts. Try again.")
            index = self._index
            if index is None or (index.is_stale and len(index) < _QUICK_TO_BUILD):
                drawn = self._drawn[self._model]
                table = VectorTable(drawn.shape[1])
                self._index = index = EmbeddingIndex(self._database, self.version, table, drawn)
            return index

    @property
    def built(self) -> EmbeddingIndex | None:
        """The index as it stands, for keeping it up to date."""
        return self._index

    def prepare(self, drawn: np.ndarray) -> None:
        """Take the vectors of drawn strangers, without which no index can be built."""
        self._drawn = {self._model: drawn}

    def discard(self) -> None:
        self._index = None

    def rebuild_if_stale(self, *, or_old: bool) -> None:
        """Take new camera means. It writes over the rows in use, a page at a time."""
        database, stale = self._database, self._index
        if stale is None or not (stale.is_stale or (or_old and stale.is_old)):
            return
        began = database.clock.now()
        index = EmbeddingIndex(database, stale.version, stale.table, stale.drawn)
        with database.lock:
            if self._index is stale:
                index.load(database.keys_stored_since(began))
                index.catch_up()
                self._index = index

    @property
    def _model(self) -> object:
        return self._database.setting("fingerprint"), self.version

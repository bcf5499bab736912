"""The vectors of one set of prompts, standardised by camera, in an index."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from fedprompt.core.standardising import CameraMean
from fedprompt.identity.limits import PEOPLE_TO_STANDARDISE
from fedprompt.identity.matching.appearance import CameraMeans, Strangers, mean_cosine, similarity
from fedprompt.identity.matching.nearest import VectorTable
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.results import OtherPromptsError
from fedprompt.identity.store.cannot_link import pairs_among
from fedprompt.identity.store.database import Database, Embedded, pages

_RECENT_SIGHTINGS = 500  # that pairs seen together are taken from
_MAX_PAIRS = 1000
_PAIRS_A_GUESS_IS_WORTH = 3
_RECENT_PEOPLE = 500  # that a camera's mean is taken from
_OLD_AFTER_S = 600.0
_QUICK_TO_BUILD = 2048  # vectors


class EmbeddingIndex:
    """The camera means, and the level of strangers, are as they were when it was built.

    `drawn` holds vectors of a few different people, for a gallery that has too few.
    `table` may be one that is in use for the same prompts: its rows are then written over.
    """

    def __init__(
        self, database: Database, version: str, table: VectorTable, drawn: np.ndarray
    ) -> None:
        self.version = version
        self.table = table
        self._database = database
        rows = database.embedded(version)
        self.means, people = _camera_means(database, version, rows)
        keys = [key for key, *_ in rows]
        del rows
        self.changes = 0
        self.load(keys)
        self.changes = 0
        self._built_at = time.monotonic()
        self._built_size = len(keys)
        guess = mean_cosine(drawn if people is None else self.standardise(people, None))
        with database.lock:
            cosine = self._measure_strangers(keys[:_RECENT_SIGHTINGS], guess)
        self.strangers = Strangers(cosine, people is not None, drawn)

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
        return self.means.standardise(vector, view)

    def similarity(self, cosine: float) -> float:
        return similarity(cosine, self.strangers.cosine)

    def add(self, rows: Sequence[tuple[SightingRecord, np.ndarray]]) -> None:
        """Add their vectors, or replace them."""
        if rows:
            vectors = np.stack([self.standardise(vector, seen.view) for seen, vector in rows])
            self.table.put([seen.key for seen, _ in rows], vectors)
            self.changes += len(rows)

    def load(self, keys: Sequence[int]) -> None:
        """Add vectors from the file, a page at a time, so that the lock is never held for long."""
        for page in pages(keys):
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

    def _measure_strangers(self, newest: list[int], guess: float) -> float:
        """People seen together are not the same, so they show what this model gives strangers."""
        stored = self._database.sightings(newest)
        recent = [stored[key] for key in newest if key in stored and key in self.table]
        pairs = pairs_among(self._database, recent)[-_MAX_PAIRS:]
        firsts, seconds = (self.table.get(pair[side] for pair in pairs) for side in (0, 1))
        return float(np.mean([*(firsts * seconds).sum(1), *[guess] * _PAIRS_A_GUESS_IS_WORTH]))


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
        index = EmbeddingIndex(database, stale.version, stale.table, stale.strangers.drawn)
        with database.lock:
            if self._index is stale:
                index.load(database.keys_stored_since(began))
                index.catch_up()
                self._index = index

    @property
    def _model(self) -> object:
        return self._database.setting("fingerprint"), self.version


def _camera_means(
    database: Database, version: str, newest_first: Iterable[Embedded]
) -> tuple[CameraMeans, np.ndarray | None]:
    """Measure each view's mean. Also give the vectors behind that of all cameras, if it has one."""
    means, people = {}, None
    for view, keys in _one_of_each_person(newest_first).items():
        if len(keys) < PEOPLE_TO_STANDARDISE:
            continue
        if vectors := [vector for _, vector in database.vectors(keys, version)]:
            means[view] = CameraMean.of(stacked := np.stack(vectors))
            if view is None:
                people = stacked
    return CameraMeans(means), people


def _one_of_each_person(newest_first: Iterable[Embedded]) -> dict[str | None, list[int]]:
    """Pick one sighting a person and view, or someone who is always there would be the mean."""
    people: dict[str | None, dict[int, int]] = defaultdict(dict)
    for key, person, view in newest_first:
        for own in (people[view], people[None]):
            if len(own) < _RECENT_PEOPLE:
                own.setdefault(person, key)
    return {view: list(own.values()) for view, own in people.items()}

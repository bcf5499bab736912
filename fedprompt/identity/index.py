"""The vectors of one set of prompts, standardised by camera, in an index."""

import time
from collections.abc import Iterable, Sequence

import numpy as np

from fedprompt.identity.camera_means import CameraMeans
from fedprompt.identity.database import Database, pages
from fedprompt.identity.nearest import VectorTable
from fedprompt.identity.sightings import Stored
from fedprompt.identity.similarity import mean_cosine, similarity
from fedprompt.identity.together import pairs_among

_RECENT_SIGHTINGS = 500  # that pairs seen together are taken from
_MAX_PAIRS = 1000
_PAIRS_A_GUESS_IS_WORTH = 3
_STALE_S = 600.0


class EmbeddingIndex:
    """The camera means, and the level of strangers, are as they were when it was built.

    `known_strangers` holds vectors of a few different people, for a gallery that has too few.
    `table` may be one that is in use for the same prompts: its rows are then written over.
    """

    def __init__(
        self, database: Database, version: str, table: VectorTable, known_strangers: np.ndarray
    ) -> None:
        self.version = version
        self.known_strangers = known_strangers
        self.table = table
        self._database = database
        rows = database.embedded(version)
        self._means = CameraMeans(database, version, rows)
        keys = [key for key, *_ in rows]
        del rows
        self.changes = 0
        self.load(keys)
        self.changes = 0
        self._built_at = time.monotonic()
        self._built_size = len(keys)
        with database.lock:
            self.strangers_cosine = self._measure_strangers(keys[:_RECENT_SIGHTINGS])

    def __len__(self) -> int:
        return len(self.table)

    @property
    def is_standardised(self) -> bool:
        return self._means.people is not None

    @property
    def is_stale(self) -> bool:
        is_old = time.monotonic() - self._built_at > _STALE_S
        return self.changes > (0 if is_old else self._built_size // 8)

    def standardise(self, vector: np.ndarray, view: str | None) -> np.ndarray:
        return self._means.standardise(vector, view)

    def similarity(self, cosine: float) -> float:
        return similarity(cosine, self.strangers_cosine)

    def compare(self, first: np.ndarray, second: np.ndarray, view: str | None) -> float:
        cosine = self.standardise(first, view) @ self.standardise(second, view)
        return self.similarity(float(cosine))

    def add(self, rows: Sequence[tuple[Stored, np.ndarray]]) -> None:
        """Or replace."""
        if rows:
            vectors = np.stack([self.standardise(vector, seen.view) for seen, vector in rows])
            self.table.put([seen.key for seen, _ in rows], vectors)
            self.changes += len(rows)

    def load(self, keys: Sequence[int]) -> None:
        """From the file, a page at a time, so that neither memory nor the lock is held for long."""
        for page in pages(keys):
            with self._database.lock:
                self.add(list(self._database.vectors(page, self.version)))

    def remove(self, keys: Iterable[int]) -> None:
        for key in keys:
            if key in self.table:
                self.table.remove(key)
                self.changes += 1

    def catch_up(self) -> None:
        """With all that was added to the file, or deleted from it."""
        stored = self._database.with_vectors(self.version)
        self.remove(set(self.table.keys()).difference(stored))
        self.load([key for key in stored if key not in self.table])

    def _measure_strangers(self, newest: list[int]) -> float:
        """People seen together are not the same, so they show what this model gives strangers."""
        stored = self._database.sightings(newest)
        recent = [stored[key] for key in newest if key in stored and key in self.table]
        pairs = pairs_among(self._database, recent)[-_MAX_PAIRS:]
        firsts, seconds = (self.table.get(pair[side] for pair in pairs) for side in (0, 1))
        people = self._means.people
        guess = mean_cosine(
            self.known_strangers if people is None else self.standardise(people, None)
        )
        return float(np.mean([*(firsts * seconds).sum(1), *[guess] * _PAIRS_A_GUESS_IS_WORTH]))

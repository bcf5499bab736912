"""The vectors of one set of prompts, standardised by camera, in an index."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

import faiss
import numpy as np

from fedprompt.core.standardising import CameraMean
from fedprompt.edge_runtime.gallery.crops import version_of
from fedprompt.edge_runtime.gallery.database import Database, Stored
from fedprompt.edge_runtime.gallery.limits import PEOPLE_TO_STANDARDISE
from fedprompt.edge_runtime.gallery.similarity import (
    cosine_of_drawn_strangers,
    mean_cosine,
    similarity,
)
from fedprompt.edge_runtime.inference.embedder import Embedder

_RECENT_PEOPLE, _RECENT_PAIRS = 500, 1000
_PAIRS_A_GUESS_IS_WORTH = 3
_STALE_S = 600.0


class EmbeddingIndex:
    """Its `embedder` never swaps. The camera means are as they were when it was built."""

    def __init__(self, database: Database, embedder: Embedder) -> None:
        self._database, self.embedder, self.version = database, embedder, version_of(embedder)
        # In fp16, a distance keeps the small differences that an inner product near 1 would lose.
        kind, metric = faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_L2
        self._index = faiss.IndexIDMap(faiss.IndexScalarQuantizer(embedder.width, kind, metric))
        rows = list(database.vectors(database.with_vectors(self.version), self.version))
        people, self._changes = _people_by_view(rows), -len(rows)
        self._means = {
            view: CameraMean.of(np.stack(list(own.values())))
            for view, own in people.items()
            if len(own) >= PEOPLE_TO_STANDARDISE
        }
        self.add(rows)
        self._built_at, self._built_size = time.monotonic(), len(rows)
        self._strangers = self._strangers_cosine(people[None])

    def __len__(self) -> int:
        return self._index.ntotal

    @property
    def is_stale(self) -> bool:
        is_old = time.monotonic() - self._built_at > _STALE_S
        return self._changes > (0 if is_old else self._built_size // 8)

    def standardise(self, vector: np.ndarray, view: str | None) -> np.ndarray:
        """A camera that few have passed, or a picture, takes the mean of all cameras."""
        mean = self._means.get(view) or self._means.get(None)
        return mean.standardise(vector) if mean else vector

    def nearest(self, vector: np.ndarray, view: str | None, count: int) -> dict[int, float]:
        """Sightings' keys with their similarities, the best first."""
        squares, keys = self._index.search(self.standardise(vector, view)[None], count)
        similarities = similarity(1 - squares[0].clip(0, 4) / 2, self._strangers)
        found = zip(keys[0].tolist(), similarities.tolist(), strict=True)
        return {key: value for key, value in found if key >= 0}

    def compare(self, first: np.ndarray, second: np.ndarray, view: str | None) -> float:
        cosine = float(self.standardise(first, view) @ self.standardise(second, view))
        return similarity(cosine, self._strangers)

    def add(self, rows: Sequence[tuple[Stored, np.ndarray]]) -> None:
        if rows:
            vectors = np.stack([self.standardise(vector, seen.view) for seen, vector in rows])
            self._index.add_with_ids(vectors, np.array([seen.key for seen, _ in rows], np.int64))
            self._changes += len(rows)

    def catch_up(self) -> None:
        """With all that was added to the file, or deleted from it."""
        stored = np.array(self._database.with_vectors(self.version), np.int64)
        indexed = faiss.vector_to_array(self._index.id_map)
        if len(gone := np.setdiff1d(indexed, stored)):
            self._index.remove_ids(faiss.IDSelectorBatch(gone))
            self._changes += len(gone)
        self.add(list(self._database.vectors(np.setdiff1d(stored, indexed).tolist(), self.version)))

    def _strangers_cosine(self, people: dict[int, np.ndarray]) -> float:
        """People seen together are not the same, so they show what this model gives strangers."""
        pairs = self._database.pairs_seen_together(_RECENT_PAIRS)
        rows = self._database.vectors(list({key for pair in pairs for key in pair}), self.version)
        vectors = {seen.key: self.standardise(vector, seen.view) for seen, vector in rows}
        cosines = [vectors[a] @ vectors[b] for a, b in pairs if a in vectors and b in vectors]
        if None in self._means:
            guess = mean_cosine(self.standardise(np.stack(list(people.values())), None))
        else:
            guess = cosine_of_drawn_strangers(self.embedder)
        return float(np.mean([*cosines, *[guess] * _PAIRS_A_GUESS_IS_WORTH]))


def _people_by_view(
    rows: Iterable[tuple[Stored, np.ndarray]],
) -> dict[str | None, dict[int, np.ndarray]]:
    """Each person counts once, or someone who is always there would become the mean."""
    people: dict[str | None, dict[int, np.ndarray]] = defaultdict(dict)
    for seen, vector in sorted(rows, key=lambda row: -row[0].seen_at):
        for own in (people[seen.view], people[None]):
            if len(own) < _RECENT_PEOPLE:
                own.setdefault(seen.person.number, vector)
    return people

"""The vectors of one set of prompts, standardised by camera, in an index."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from fedprompt.core.standardising import CameraMean
from fedprompt.identity.database import Database
from fedprompt.identity.limits import PEOPLE_TO_STANDARDISE
from fedprompt.identity.nearest import VectorTable
from fedprompt.identity.sightings import Stored
from fedprompt.identity.similarity import mean_cosine, similarity
from fedprompt.identity.together import pairs_among

_RECENT_PEOPLE = 500
_RECENT_SIGHTINGS = 500  # that pairs seen together are taken from
_MAX_PAIRS = 1000
_PAIRS_A_GUESS_IS_WORTH = 3
_STALE_S = 600.0


class EmbeddingIndex:
    """The camera means, and the level of strangers, are as they were when it was built.

    `known_strangers` holds vectors of a few different people, for a gallery that has too few.
    """

    def __init__(
        self,
        database: Database,
        version: str,
        width: int,
        known_strangers: np.ndarray,
    ) -> None:
        self.version = version
        self.known_strangers = known_strangers
        self.table = VectorTable(width)
        self._database = database
        rows = list(database.vectors(database.with_vectors(version), version))
        rows.sort(key=lambda row: -row[0].stored_at)
        people = _people_by_view(rows)
        self._means = {
            view: CameraMean.of(np.stack(list(own.values())))
            for view, own in people.items()
            if len(own) >= PEOPLE_TO_STANDARDISE
        }
        self.changes = -len(rows)
        self.add(rows)
        self._built_at = time.monotonic()
        self._built_size = len(rows)
        recent = [seen for seen, _ in rows[:_RECENT_SIGHTINGS]]
        self.strangers_cosine = self._measure_strangers(recent, people[None])

    def __len__(self) -> int:
        return len(self.table)

    @property
    def is_standardised(self) -> bool:
        return None in self._means

    @property
    def is_stale(self) -> bool:
        is_old = time.monotonic() - self._built_at > _STALE_S
        return self.changes > (0 if is_old else self._built_size // 8)

    def standardise(self, vector: np.ndarray, view: str | None) -> np.ndarray:
        """A camera that few have passed, or a picture, takes the mean of all cameras."""
        mean = self._means.get(view) or self._means.get(None)
        return mean.standardise(vector) if mean else vector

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

    def catch_up(self) -> None:
        """With all that was added to the file, or deleted from it."""
        stored = self._database.with_vectors(self.version)
        for key in set(self.table.keys()).difference(stored):
            self.table.remove(key)
            self.changes += 1
        new = [key for key in stored if key not in self.table]
        self.add(list(self._database.vectors(new, self.version)))

    def _measure_strangers(self, recent: list[Stored], people: dict[int, np.ndarray]) -> float:
        """People seen together are not the same, so they show what this model gives strangers."""
        pairs = pairs_among(self._database, recent)[-_MAX_PAIRS:]
        firsts, seconds = (self.table.get(pair[side] for pair in pairs) for side in (0, 1))
        if self.is_standardised:
            guess = mean_cosine(self.standardise(np.stack(list(people.values())), None))
        else:
            guess = mean_cosine(self.known_strangers)
        return float(np.mean([*(firsts * seconds).sum(1), *[guess] * _PAIRS_A_GUESS_IS_WORTH]))


def _people_by_view(
    newest_first: Iterable[tuple[Stored, np.ndarray]],
) -> dict[str | None, dict[int, np.ndarray]]:
    """Each person counts once, or someone who is always there would become the mean."""
    people: dict[str | None, dict[int, np.ndarray]] = defaultdict(dict)
    for seen, vector in newest_first:
        for own in (people[seen.view], people[None]):
            if len(own) < _RECENT_PEOPLE:
                own.setdefault(seen.person.number, vector)
    return people

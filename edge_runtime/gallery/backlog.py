"""Embedding stored crops again, a few sightings at a time."""

import logging
import time
from collections import deque
from collections.abc import Iterable
from itertools import chain, zip_longest

import numpy as np

from fedprompt.core.errors import BrokenImageError
from fedprompt.edge_runtime.gallery.crops import from_jpeg, prototype, version_of
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.identity.database import Database

log = logging.getLogger(__name__)

_SLICE_S = 0.1  # of embedding, for each transaction


class Backlog:
    """The sightings that lack a vector from some prompts: the enrolled and the newest by turns.

    The file alone says what is left, so the work goes on after a restart.
    """

    def __init__(self, database: Database, embedder: Embedder) -> None:
        self.embedder = embedder
        self.version = version_of(embedder)
        self._database = database
        enrolments, tracks = database.without_vectors(self.version)
        by_turns = chain.from_iterable(zip_longest(enrolments, tracks))
        self._keys = deque(key for key in by_turns if key is not None)

    def __len__(self) -> int:
        return len(self._keys)

    def advance(self) -> list[int]:
        """Do the next few, and return their keys. After an error, they are still to do."""
        deadline = time.monotonic() + _SLICE_S
        vectors = {}
        for key in self._keys:
            vectors[key] = self._vector_of(key)
            if time.monotonic() > deadline:
                break
        self._store(vectors)
        for _ in vectors:
            self._keys.popleft()
        return list(vectors)

    def bring_forward(self, keys: Iterable[int]) -> None:
        """Do these now. Any thread may ask."""
        self._store({key: self._vector_of(key) for key in keys})

    def _vector_of(self, key: int) -> np.ndarray | None:
        if self._database.having_vectors([key], self.version):
            return None
        jpegs = [jpeg for jpeg in self._database.crops(key) if self._is_whole(key, jpeg)]
        return prototype(self.embedder, jpegs) if jpegs else None

    def _store(self, vectors: dict[int, np.ndarray | None]) -> None:
        database = self._database
        if made := {key: vector for key, vector in vectors.items() if vector is not None}:
            with database.transaction():
                improved = database.having_vectors(made, self.version)  # from newer crops
                for key in made.keys() - improved:
                    database.put_vector(key, self.version, made[key])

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

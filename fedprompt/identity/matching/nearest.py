"""Unit vectors by key, and which of them are nearest to another."""

from collections.abc import Iterable, Sequence

import numpy as np

from fedprompt.core.vectors import unit

_SHORTLIST = 1024  # that are compared in full
_ONE = 2**15 - 1
_SIGNS_PER_WORD = 64
_SPARE_ONE_IN = 16  # rows


class VectorTable:
    """Holds each in 16-bit integers, which widen ten times as fast as float16 does.

    A large table is first narrowed down by the signs of the axes.
    """

    def __init__(self, width: int) -> None:
        self._keys: list[int] = []
        self._rows: dict[int, int] = {}
        self._vectors = np.empty((0, width), np.int16)
        self._signs = _signs_of(self._vectors).copy()

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: int) -> bool:
        return key in self._rows

    def keys(self) -> list[int]:
        return list(self._keys)

    def sample(self, count: int) -> list[int]:
        """Give so many keys at most, from all over the table."""
        return self._keys[:: -(-len(self) // count) or 1]

    def get(self, keys: Iterable[int]) -> np.ndarray:
        return self._at([self._rows[key] for key in keys])

    def put(self, keys: Sequence[int], vectors: np.ndarray) -> None:
        for key in keys:
            if key not in self._rows:
                self._rows[key] = len(self._keys)
                self._keys.append(key)
        if len(self) > len(self._vectors):
            self._resize()
        rows = [self._rows[key] for key in keys]
        self._vectors[rows] = np.rint(_ONE * vectors)
        self._signs[rows] = _signs_of(vectors)

    def remove(self, key: int) -> None:
        """The last row takes its place."""
        row = self._rows.pop(key)
        last_key = self._keys.pop()
        for table in (self._vectors, self._signs):
            table[row] = table[len(self)]
            table[len(self)] = 0
        if last_key != key:
            self._keys[row] = last_key
            self._rows[last_key] = row
        if len(self) < len(self._vectors) // 2:
            self._resize()

    def nearest(self, vector: np.ndarray, count: int) -> dict[int, float]:
        """Keys with their cosines, the nearest first."""
        rows = np.arange(len(self))
        if len(self) > _SHORTLIST:
            rows = _nearest_signs(vector, self._signs[: len(self)], _SHORTLIST)
        vector = unit(vector).astype(np.float32)
        rows = rows[np.argsort(self._vectors[rows].astype(np.float32) @ -vector, kind="stable")]
        rows = rows[:count]
        cosines = (self._at(rows) @ vector).clip(-1, 1)
        best = np.argsort(-cosines, kind="stable")
        found = zip(rows[best].tolist(), cosines[best].tolist(), strict=True)
        return {self._keys[row]: cosine for row, cosine in found}

    def _resize(self) -> None:
        """In place, as a copy would take twice the memory. No view of a table outlives a call."""
        for table in (self._vectors, self._signs):
            table.resize((len(self) + len(self) // _SPARE_ONE_IN, table.shape[1]), refcheck=False)

    def _at(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        # Their length is restored, or rounding would swamp the differences of close vectors.
        return unit(self._vectors[rows].astype(np.float32))


def _signs_of(vectors: np.ndarray) -> np.ndarray:
    padding = -vectors.shape[1] % _SIGNS_PER_WORD
    return np.packbits(np.pad(vectors > 0, ((0, 0), (0, padding))), axis=1)


def _nearest_signs(vector: np.ndarray, signs: np.ndarray, count: int) -> np.ndarray:
    """The rows that differ least from the vector's signs."""
    import faiss  # only a large gallery that matches needs it

    return faiss.knn_hamming(_signs_of(vector[None]), signs, min(count, len(signs)), "mc")[1][0]

"""Models differ in how alike they find strangers, so a similarity counts from that level up."""

from typing import TypeVar

import numpy as np

C = TypeVar("C", float, np.ndarray)


def similarity(cosine: C, strangers_cosine: float) -> C:
    """0 for a typical stranger, and 1 for the same picture."""
    return 1 - (1 - cosine) / _distance(strangers_cosine)


def cosine_at(similarity: float, strangers_cosine: float) -> float:
    return 1 - (1 - similarity) * _distance(strangers_cosine)


def mean_cosine(vectors: np.ndarray) -> float:
    """Over all pairs of these unit vectors."""
    total = vectors.sum(0, dtype=np.float64)
    count = len(vectors)
    return float((total @ total - count) / (count * (count - 1)))


def _distance(cosine: float) -> float:
    return min(max(1 - cosine, 1e-4), 1)

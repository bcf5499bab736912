"""Models differ in how alike they find strangers, so a similarity counts from that level up."""

from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from fedprompt.data.synthetic import draw_strangers
from fedprompt.edge_runtime.inference.embedder import Embedder

C = TypeVar("C", float, np.ndarray)

_DRAWN = 6

_drawn: WeakKeyDictionary[Embedder, float] = WeakKeyDictionary()


def similarity(cosine: C, strangers_cosine: float) -> C:
    """0 for a typical stranger, and 1 for the same picture."""
    return 1 - (1 - cosine) / min(max(1 - strangers_cosine, 1e-4), 1)


def mean_cosine(vectors: np.ndarray) -> float:
    """Over all pairs of these unit vectors."""
    total, count = vectors.sum(0, dtype=np.float64), len(vectors)
    return float((total @ total - count) / (count * (count - 1)))


def cosine_of_drawn_strangers(embedder: Embedder) -> float:
    """For an empty gallery. Drawings are more alike than people, so this errs towards unknown."""
    if embedder not in _drawn:
        _drawn[embedder] = mean_cosine(embedder(draw_strangers(_DRAWN)))
    return _drawn[embedder]

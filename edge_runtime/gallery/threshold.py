"""The default threshold. Models differ in how alike they find strangers, so it follows that."""

from weakref import WeakKeyDictionary

import numpy as np

from fedprompt.data.synthetic import draw_strangers
from fedprompt.edge_runtime.embedder import Embedder

_SHARE_OF_THE_WAY = 0.6  # from strangers' mean cosine to 1
_DRAWN = 6

_drawn: WeakKeyDictionary[Embedder, float] = WeakKeyDictionary()


def default_threshold(strangers_cosine: float) -> float:
    return 1 - (1 - _SHARE_OF_THE_WAY) * (1 - max(strangers_cosine, 0))


def mean_cosine(vectors: np.ndarray) -> float:
    """Over all pairs of these unit vectors."""
    total, count = vectors.sum(0, dtype=np.float64), len(vectors)
    return float((total @ total - count) / (count * (count - 1)))


def cosine_of_drawn_strangers(embedder: Embedder) -> float:
    """For an empty gallery. Drawings are more alike than people, so this errs towards unknown."""
    if embedder not in _drawn:
        _drawn[embedder] = mean_cosine(embedder(draw_strangers(_DRAWN)))
    return _drawn[embedder]

"""Per-camera standardisation: taking what all of a camera's embeddings share off each of them."""

from dataclasses import dataclass

import numpy as np

from fedprompt.core.vectors import unit

# The mean of a few crops is mostly those people, so it starts as if from this many zero vectors.
_DOUBT = 8


@dataclass(frozen=True)
class CameraMean:
    """The running mean of one camera's embeddings."""

    total: np.ndarray  # of unit vectors
    count: float

    @classmethod
    def of(cls, vectors: np.ndarray) -> "CameraMean":
        return cls(vectors.sum(0, dtype=np.float64), len(vectors))

    def updated(self, vectors: np.ndarray, horizon: int) -> "CameraMean":
        """Add vectors. Earlier ones fade, so as to count for about `horizon` at most."""
        kept, new = (1 - 1 / horizon) ** len(vectors), self.of(vectors)
        return CameraMean(kept * self.total + new.total, kept * self.count + new.count)

    def standardise(self, vectors: np.ndarray) -> np.ndarray:
        """Take the mean off, and normalise. Scaling each axis as well measured no better."""
        return unit(vectors - (self.total / (self.count + _DOUBT)).astype(np.float32))


def standardised_by_camera(vectors: np.ndarray, cameras: np.ndarray) -> np.ndarray:
    """Standardise each camera's rows by their own mean."""
    result = np.empty_like(vectors)
    for camera in np.unique(cameras):
        own = cameras == camera
        result[own] = CameraMean.of(vectors[own]).standardise(vectors[own])
    return result

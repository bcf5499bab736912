"""What appearance says about two tracks being one person.

Models differ in how alike they find strangers, so a similarity counts from that level up.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fedprompt.core.standardising import CameraMean

_COPIES_ABOVE = 0.9  # strangers grow far rarer than a bell curve says, as similarities end at 1
_COPIES_POWER = 3
_LEAST_DISTANCE = 1e-3

C = TypeVar("C", float, np.ndarray)


@dataclass(frozen=True, kw_only=True)
class Looks:
    """Two bell curves over similarities. Each mean is given across cameras, then within one."""

    strangers_cosine: float  # at which the similarity is 0
    strangers: tuple[float, float]
    strangers_spread: float  # that fits their upper tail, where decisions are made
    same: tuple[float, float]
    same_spread: float  # between two single tracks

    def log_ratio(self, similarity: ArrayLike, within: ArrayLike, noise: ArrayLike) -> np.ndarray:
        """How much likelier a mean similarity is for one person than for two. It only ever rises.

        `within` is the share of its pairs that are from one camera. `noise` is from `noise_of`.
        """
        similarity = np.asarray(similarity)
        low = mixed(self.strangers, within)
        high = mixed(self.same, within)
        low_variance = self.strangers_spread**2
        high_variance = self.same_spread**2 * np.asarray(noise)
        between = np.minimum(np.maximum(similarity, low), high)
        curves = (between - low) ** 2 / low_variance - (between - high) ** 2 / high_variance
        # Past either mean it goes on straight, where the curves would turn back.
        slope = (high - low) / np.where(similarity > high, low_variance, high_variance)
        distance = np.maximum(1 - similarity, _LEAST_DISTANCE)
        copies = _COPIES_POWER * np.maximum(np.log((1 - _COPIES_ABOVE) / distance), 0)
        peaks = np.log(low_variance / high_variance)
        return (curves + peaks) / 2 + slope * (similarity - between) + copies


def mixed(means: tuple[float, float], within: ArrayLike) -> np.ndarray:
    return means[0] + (means[1] - means[0]) * np.asarray(within)


def noise_of(first_size: ArrayLike, second_size: ArrayLike) -> np.ndarray:
    """The variance of a mean over two groups of tracks, as a share of one pair's.

    A third is the person's own, and never averages out.
    """
    return (1 + 1 / np.asarray(first_size) + 1 / np.asarray(second_size)) / 3


@dataclass(frozen=True, eq=False)
class CameraMeans:
    """What each view's vectors have in common. The view None stands for all cameras."""

    by_view: Mapping[str | None, CameraMean]

    def standardise(self, vector: np.ndarray, view: str | None) -> np.ndarray:
        """Take the view's mean off. One that few have passed, or a picture, takes that of all."""
        mean = self.by_view.get(view) or self.by_view.get(None)
        return mean.standardise(vector) if mean else vector


@dataclass(frozen=True, eq=False)
class Strangers:
    """How alike the model finds different people."""

    cosine: float
    is_measured: bool  # on enough of the site's own people
    drawn: np.ndarray  # vectors of a few drawn figures, which stand in until then


@dataclass(frozen=True, eq=False)
class Scale:
    """The `SimilarityScale` that cameras are given."""

    means: CameraMeans
    strangers_cosine: float
    strangers_reach: float

    def compare(self, first: np.ndarray, second: np.ndarray, camera: str) -> float:
        cosine = self.means.standardise(first, camera) @ self.means.standardise(second, camera)
        return similarity(float(cosine), self.strangers_cosine)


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

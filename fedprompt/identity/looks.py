"""What a similarity says about two tracks being one person."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_COPIES_ABOVE = 0.9  # strangers grow far rarer than a bell curve says, as similarities end at 1
_COPIES_POWER = 3
_LEAST_DISTANCE = 1e-3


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

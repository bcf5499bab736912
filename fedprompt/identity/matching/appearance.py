"""What appearance says about two groups of tracks being one person.

A group's vector is the sum of its tracks' vectors, each weighted by its number of crops. Poses,
backgrounds and passers-by cancel in a sum, so one person's groups grow more alike as they grow.
Two groups are compared by the cosine of their sums, counted from the level of strangers, as
models differ in how alike they find those. That similarity is stretched by `arctanh` to a score,
which has no upper bound, so that a near copy is beyond doubt. A score is then weighed by two
densities:

- Strangers': logistic, as lookalikes are far commoner than a bell curve says. It widens as groups
  grow, since a sum also brings out what two lookalikes share.
- One person's: a broad bell curve, whose mean rises with the groups' reliability.
"""

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fedprompt.identity.matching.standardising import Standardiser

USUAL_RELIABILITY = 0.45  # of two tracks with many crops each
LOGISTIC_SPREAD = 1.67  # from the median to the 84th percentile, in units of the logistic's scale

_CROPS_FOR_HALF_WEIGHT = 2
_STRANGERS_WIDENING = 0.65  # a power of the reliability
_COPY = 0.999  # a similarity

C = TypeVar("C", float, np.ndarray)


@dataclass(frozen=True, kw_only=True)
class Appearance:
    """The two densities of scores. Each mean is given across cameras, then within one."""

    strangers_cosine: float  # at which the similarity is 0
    strangers: tuple[float, float]
    strangers_spread: float  # at the usual reliability
    same: tuple[float, float]  # at a reliability of 1
    same_spread: float  # as a share of the mean

    def similarity(self, cosine: C) -> C:
        return similarity(cosine, self.strangers_cosine)

    def log_ratio(self, score: ArrayLike, within: ArrayLike, reliability: ArrayLike) -> np.ndarray:
        """Say how much likelier a score is for one person than for two. It only ever rises.

        `within` is the share of the groups' pairs of tracks that are from one camera.
        """
        scale = self.strangers_spread * widening(reliability) / LOGISTIC_SPREAD
        above = np.maximum(score - mixed(self.strangers, within), 0) / scale
        if_strangers = -above - 2 * np.log1p(np.exp(-above)) - np.log(scale)
        mean = mixed(self.same, within) * reliability
        spread = self.same_spread * mean
        below = np.maximum(mean - score, 0) / spread
        if_same = -(below**2) / 2 - np.log(spread * math.sqrt(2 * math.pi))
        return if_same - if_strangers


@dataclass(frozen=True, eq=False)
class Scale:
    """The `SimilarityScale` that cameras are given."""

    standardiser: Standardiser
    strangers_cosine: float
    strangers_reach: float

    def compare(self, first: np.ndarray, second: np.ndarray, camera: str) -> float:
        first, second = self.standardiser.centred(np.stack([first, second]), [camera] * 2)
        return similarity(float(first @ second), self.strangers_cosine)


def weight_of(crops: ArrayLike) -> np.ndarray:
    """Weigh a track by its crops. It never passes 1, as they all share its place and light."""
    return 1 / (1 + _CROPS_FOR_HALF_WEIGHT / np.asarray(crops))


def reliability_of(first_weight: ArrayLike, second_weight: ArrayLike) -> np.ndarray:
    """Give the share of two groups' sums that is their people's own, from 0 to 1."""
    first, second = np.asarray(first_weight), np.asarray(second_weight)
    return np.sqrt(first / (first + 1) * second / (second + 1))


def widening(reliability: ArrayLike) -> np.ndarray:
    """Give the strangers' spread as a multiple of that at the usual reliability."""
    return (np.asarray(reliability) / USUAL_RELIABILITY) ** _STRANGERS_WIDENING


def mixed(means: tuple[float, float], within: ArrayLike) -> np.ndarray:
    return means[0] + (means[1] - means[0]) * np.asarray(within)


def similarity(cosine: C, strangers_cosine: float) -> C:
    """Give 0 for a typical stranger, and 1 for the same picture."""
    return 1 - (1 - cosine) / min(max(1 - strangers_cosine, 1e-4), 1)


def score_of(similarities: ArrayLike) -> np.ndarray:
    return np.arctanh(np.clip(similarities, -_COPY, _COPY))

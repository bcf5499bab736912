"""The reducers of a round: FedAvg, and three rules that withstand harmful devices."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field

from fedprompt.core.records import Record
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.exact_sum import ExactSum

_SORTED_AT_ONCE = 32 * 2**20  # values, which bounds the memory of the trimmed mean and the median


class Contribution(NamedTuple):
    """What one device's update adds to a round."""

    weight: int
    tensors: Tensors


# Each call reads them anew, one at a time, so that memory does not grow with the fleet.
Contributions: TypeAlias = Callable[[], Iterable[Contribution]]


class Averaging(Record):
    """The choice of a reducer."""

    aggregation: Literal["mean", "clip", "trimmed", "median"] = "mean"
    """How the devices' updates are joined."""
    trim: float = Field(default=0.2, gt=0, lt=0.5)
    """The share that `trimmed` leaves out at each end."""


def unused_options(aggregation: str) -> dict[str, str]:
    """The methods' options that have no effect under this reducer, each with the reason."""
    if aggregation in ("trimmed", "median"):
        return {"max_weight": f"{aggregation} weighs all devices alike"}
    return {}


def average(
    rule: Averaging, previous: Tensors, contributions: Contributions, count: int
) -> Tensors:
    """Reduce `count` contributions, whose tensors have the names and shapes of `previous`."""
    if rule.aggregation == "mean":
        return fedavg(contributions())
    if rule.aggregation == "clip":
        return _clipped_mean(previous, contributions)
    cut = (count - 1) // 2  # which leaves the median
    if rule.aggregation == "trimmed":
        cut = min(cut, math.ceil(rule.trim * count - 1e-9))
    return _trimmed_mean(previous, contributions, count, cut)


class WeightedMean:
    """FedAvg, one contribution at a time. Their order does not change a byte of it."""

    def __init__(self) -> None:
        self._sums: dict[str, ExactSum] = {}
        self._total_weight = 0

    def add(self, contribution: Contribution) -> None:
        weight, tensors = contribution
        self._total_weight += weight
        for name, tensor in tensors.items():
            if name not in self._sums:
                self._sums[name] = ExactSum(tensor.shape)
            self._sums[name].add(tensor, weight)

    def finish(self) -> Tensors:
        """Return the mean, and free the sums."""
        return {
            name: (self._sums.pop(name).total() / self._total_weight).astype(np.float32)
            for name in sorted(self._sums)
        }


def fedavg(contributions: Iterable[Contribution]) -> Tensors:
    mean = WeightedMean()
    for contribution in contributions:
        mean.add(contribution)
    return mean.finish()


def _clipped_mean(previous: Tensors, contributions: Contributions) -> Tensors:
    """No change counts as longer than the median one, and no weight as more than the median."""
    weights = []
    norms = []  # of each device's change to each tensor
    for weight, tensors in contributions():
        weights.append(weight)
        norms.append(
            {name: float(np.linalg.norm(t - previous[name])) for name, t in tensors.items()}
        )
    max_weight = int(np.median(weights))
    max_norm = {name: float(np.median([norm[name] for norm in norms])) for name in norms[0]}

    def clipped(contribution: Contribution, norm: Mapping[str, float]) -> Contribution:
        weight, tensors = contribution
        shortened = {
            name: previous[name] + (tensor - previous[name]) * (max_norm[name] / norm[name])
            for name, tensor in tensors.items()
            if norm[name] > max_norm[name]
        }
        return Contribution(min(weight, max_weight), tensors | shortened)

    return fedavg(map(clipped, contributions(), norms))


def _trimmed_mean(previous: Tensors, contributions: Contributions, count: int, cut: int) -> Tensors:
    """Value by value, without the `cut` lowest and highest. Every device weighs the same."""
    names = sorted(previous)
    ends = np.cumsum([previous[name].size for name in names])
    means = np.empty(ends[-1], np.float32)  # all tensors, end to end
    block_width = max(1, _SORTED_AT_ONCE // count)
    for first in range(0, len(means), block_width):
        columns = slice(first, first + block_width)
        block = np.empty((count, len(means[columns])), np.float32)
        for row, (_, tensors) in zip(block, contributions(), strict=True):
            row[:] = np.concatenate([tensors[name].ravel() for name in names])[columns]
        block.sort(axis=0)
        means[columns] = block[cut : count - cut].mean(axis=0, dtype=np.float64)
    pieces = zip(names, np.split(means, ends[:-1]), strict=True)
    return {name: piece.reshape(previous[name].shape) for name, piece in pieces}

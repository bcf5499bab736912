"""The arithmetic of a round: the mean, and three rules that withstand harmful devices."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TypeAlias

import numpy as np
from pydantic import Field

from fedprompt.core.records import Record
from fedprompt.core.tensorfile import Tensors

Share: TypeAlias = tuple[int, Tensors]  # one device's weight and tensors
Shares: TypeAlias = Callable[[], Iterable[Share]]  # each call reads them anew, one at a time

_SORTED_AT_ONCE = 32 * 2**20  # values, which bounds the memory of the trimmed mean and the median


class Averaging(Record):
    aggregation: Literal["mean", "clip", "trimmed", "median"] = "mean"
    trim: float = Field(default=0.2, gt=0, lt=0.5)  # the share left out at each end


def average(rule: Averaging, previous: Tensors, shares: Shares, count: int) -> Tensors:
    """Join `count` shares, whose tensors have the names and shapes of `previous`."""
    if rule.aggregation == "mean":
        return _mean(shares())
    if rule.aggregation == "clip":
        return _clipped_mean(previous, shares)
    most = (count - 1) // 2
    cut = most if rule.aggregation == "median" else min(math.ceil(rule.trim * count - 1e-9), most)
    return _trimmed_mean(previous, shares, count, cut)


def _mean(shares: Iterable[Share]) -> Tensors:
    sums: Tensors = {}
    weighted: Tensors = {}  # reused, as fresh memory costs more than the arithmetic
    total = 0
    for weight, tensors in shares:
        total += weight
        for name, tensor in tensors.items():
            if name not in sums:
                sums[name], weighted[name] = np.zeros(tensor.shape), np.empty(tensor.shape)
            sums[name] += np.multiply(tensor, weight, out=weighted[name], dtype=np.float64)
    return {name: (sums[name] / total).astype(np.float32) for name in sorted(sums)}


def _clipped_mean(previous: Tensors, shares: Shares) -> Tensors:
    """No change counts as longer than the median one, and no weight as more than the median."""

    def lengths(tensors: Tensors) -> dict[str, float]:
        return {name: float(np.linalg.norm(t - previous[name])) for name, t in tensors.items()}

    weights, each = zip(*((weight, lengths(tensors)) for weight, tensors in shares()), strict=True)
    heaviest = int(np.median(weights))
    longest = {name: float(np.median([own[name] for own in each])) for name in each[0]}

    def clipped(share: Share, own: Mapping[str, float]) -> Share:
        weight, tensors = share
        return min(weight, heaviest), tensors | {
            name: previous[name] + (tensor - previous[name]) * (longest[name] / own[name])
            for name, tensor in tensors.items()
            if own[name] > longest[name]
        }

    return _mean(map(clipped, shares(), each))


def _trimmed_mean(previous: Tensors, shares: Shares, count: int, cut: int) -> Tensors:
    """Value by value, without the `cut` lowest and highest. Every device weighs the same."""
    names = sorted(previous)
    ends = np.cumsum([previous[name].size for name in names])
    joined, step = np.empty(ends[-1], np.float32), max(1, _SORTED_AT_ONCE // count)
    for first in range(0, len(joined), step):
        part = slice(first, first + step)
        block = np.empty((count, len(joined[part])), np.float32)
        for row, (_, tensors) in zip(block, shares(), strict=True):
            row[:] = np.concatenate([tensors[name].ravel() for name in names])[part]
        block.sort(axis=0)
        joined[part] = block[cut : count - cut].mean(axis=0, dtype=np.float64)
    pieces = zip(names, np.split(joined, ends[:-1]), strict=True)
    return {name: piece.reshape(previous[name].shape) for name, piece in pieces}

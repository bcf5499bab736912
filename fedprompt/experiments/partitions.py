"""Sharing classes out among devices. A partition is a (devices, classes) table of weights."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.data.classes import Example


def pathological(
    devices: int, spare_devices: int, classes: int, per_device: int, rng: np.random.Generator
) -> np.ndarray:
    """A few classes each, the least used first, so that the first `devices` cover them all."""
    if not classes / devices <= per_device <= classes:
        raise FedPromptError(
            f"{devices} devices with {per_device} classes each cannot share out {classes} classes. "
            f"Set classes_per_device from {-(-classes // devices)} to {classes}, or change devices."
        )
    weights = np.zeros((devices + spare_devices, classes))
    for row in weights:
        row[np.argsort(weights.sum(0) + rng.random(classes))[:per_device]] = 1
    return weights


def dirichlet(
    devices: int, classes: int, alpha: float | None, rng: np.random.Generator
) -> np.ndarray:
    """A smaller alpha gives more skew, and None gives none."""
    if alpha is None:
        return np.ones((devices, classes))
    return rng.dirichlet(np.full(devices, alpha), classes).T


def deal(
    examples: Sequence[Example],
    classes: Sequence[str],
    weights: np.ndarray,
    rng: np.random.Generator,
) -> list[list[Example]]:
    """Dealing training and test images by one partition gives a device the same mix in both."""
    by_class = defaultdict(list)
    for example in examples:
        by_class[example.label].append(example)
    hands: list[list[Example]] = [[] for _ in weights]
    for name, shares in zip(classes, weights.T, strict=True):
        if not shares.any():
            continue
        own = by_class[name]
        cuts = np.round(np.cumsum(shares) / shares.sum() * len(own)).astype(int)[:-1]
        for hand, rows in zip(hands, np.split(rng.permutation(len(own)), cuts), strict=True):
            hand += [own[row] for row in rows]
    return hands

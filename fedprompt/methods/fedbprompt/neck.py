"""The neck: a centre, and the few directions in which one person differs most between cameras.

Serving takes the centre off each feature and damps those directions. It is within-class
covariance normalisation (Hatch et al., 2006), cut to a low rank so that it is small to send.
Shapes: E embedding width, K directions.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from fedprompt.formats.tensorfile import Tensors

CENTRE = "centre"
VARIATION = "variation"

_CENTRE_BATCHES = 4  # the last ones only, as the mean moves with the prompts
_KEPT_FROM_EARLIER_ROUNDS = 0.5


@dataclass(frozen=True)
class Neck:
    """A low-rank within-class covariance normalisation (WCCN) of the backbone's features.

    x -> (x - centre) (I + V'V)^(-1/2), for the variation V.
    """

    centre: np.ndarray  # (E,)
    variation: np.ndarray  # (K, E)
    correction: np.ndarray  # (K, E)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self.damp(features - self.centre)

    def damp(self, centred: np.ndarray) -> np.ndarray:
        return centred - centred @ self.variation.T @ self.correction

    def damping(self) -> np.ndarray:
        """(E, E): `damp` as a matrix, for a loss to be taken through."""
        return self.damp(np.eye(len(self.centre), dtype=np.float32))


def neck_of(tensors: Tensors) -> Neck | None:
    if VARIATION not in tensors:
        return None
    variation = tensors[VARIATION].astype(np.float64)
    strengths, axes = np.linalg.eigh(variation @ variation.T)
    root = np.sqrt(1 + strengths.clip(0))
    correction = (axes / (root * (1 + root))) @ axes.T @ variation
    return Neck(tensors[CENTRE], tensors[VARIATION], correction.astype(np.float32))


class NeckEstimate:
    """A device's neck, from the features that its tuning steps compute anyway."""

    def __init__(self, rank: int, width: int) -> None:
        self._rank = rank
        self._scatter = np.zeros((width, width))
        self._means: deque[np.ndarray] = deque(maxlen=_CENTRE_BATCHES)

    def add(self, features: np.ndarray, matches: np.ndarray) -> None:
        """`matches` (B, B) marks the pairs that show one person."""
        first, second = np.nonzero(np.triu(matches | matches.T))
        differences = features[first] - features[second]
        self._scatter += differences.T @ differences
        self._means.append(features.mean(0))

    def tensors(self) -> Tensors:
        return neck_tensors(self._scatter, np.stack(self._means).mean(0), self._rank)


def within_person_scatter(
    features: np.ndarray, people: np.ndarray, cameras: np.ndarray
) -> np.ndarray:
    """(E, E): the mean outer product of one person's differences. Everyone counts the same.

    They are taken between cameras, or within one for a person whom no other saw.
    """
    weighted = []
    for person in np.unique(people):
        rows = np.flatnonzero(people == person)
        first, second = (rows[side] for side in np.triu_indices(len(rows), 1))
        if (across := cameras[first] != cameras[second]).any():
            first, second = first[across], second[across]
        if len(first):
            weighted.append((features[first] - features[second]) / len(first) ** 0.5)
    differences = np.concatenate(weighted, dtype=np.float64)
    return differences.T @ differences / len(weighted)


def neck_tensors(scatter: np.ndarray, centre: np.ndarray, rank: int) -> Tensors:
    """`scatter` (E, E) sums the outer products of differences between one person's features."""
    variances, directions = _strongest(scatter, rank + 1)
    # Measured from the first direction left out, so that damping fades to nothing there.
    usual = np.trace(scatter) / len(scatter) + variances[-1]
    excess = (variances[:-1] - variances[-1]) / max(usual, np.finfo(float).tiny)
    return {CENTRE: centre, VARIATION: _as_variation(excess, directions[:-1])}


def as_covariance(tensors: Tensors) -> Tensors:
    """A variation's rows have no fixed order or sign, so it is its covariance that is averaged."""
    if VARIATION not in tensors:
        return tensors
    # With the copy, numpy takes its general product, which is thrice as fast as its symmetric one.
    return tensors | {VARIATION: tensors[VARIATION].T.copy() @ tensors[VARIATION]}


def from_covariance(averaged: Tensors, previous: Tensors) -> Tensors:
    if VARIATION not in averaged:
        return averaged
    kept = _KEPT_FROM_EARLIER_ROUNDS if previous[VARIATION].any() else 0
    covariance = kept * as_covariance(previous)[VARIATION] + (1 - kept) * averaged[VARIATION]
    strongest = _strongest(covariance.astype(np.float64), len(previous[VARIATION]))
    return averaged | {VARIATION: _as_variation(*strongest)}


def blended(old: np.ndarray, new: np.ndarray, share: float) -> np.ndarray:
    """The variation whose covariance lies a `share` of the way from one's to another's."""
    rows = np.concatenate([(1 - share) ** 0.5 * old, share**0.5 * new], dtype=np.float64)
    return _as_variation(*_strongest(rows.T @ rows, len(old)))


def _strongest(covariance: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    # A diverged run gets as far as the check of its prompts, which names the remedy.
    variances, directions = np.linalg.eigh(np.nan_to_num(covariance, posinf=0, neginf=0))
    return variances[::-1][:count].clip(0), directions.T[::-1][:count]


def _as_variation(variances: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return (np.sqrt(variances)[:, None] * directions).astype(np.float32)

"""Taking off a site's vectors what says nothing of who they show.

Each camera's mean goes first: its light, its angle and its background. The mean of a few people is
mostly those people, so it is believed by how many there are: not at all for one, and by half for
five. Each person counts once, or someone who is always there would be the mean.

Then the axes along which the site's people vary most are damped, which is whitening. Many share a
white shirt, so it says less than a rare detail does. That takes a crowd to learn, and so begins
only with one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedprompt.core.vectors import unit

_PEOPLE_A_MEAN_NEEDS = 4  # beyond the first, to be half believed
_CROWD = 100  # people, with whom whitening has half its strength
_PEOPLE_WITHOUT_AXES = 1000  # a prior: as if so many more had varied evenly
_WHITENED_FROM = 1500  # vectors
_AXES = 128


@dataclass(frozen=True, eq=False)
class Standardiser:
    """A site's camera means and its whitening. The view None stands for all cameras."""

    means: Mapping[str | None, np.ndarray]
    belief: float  # the share of all cameras' mean that is taken off
    axes: np.ndarray  # (axes, width)
    damping: np.ndarray  # the share that is taken off along each

    @classmethod
    def fit(
        cls,
        vectors: np.ndarray,
        views: Sequence[str | None],
        people: np.ndarray,
        weights: np.ndarray,
    ) -> "Standardiser":
        """Learn from aligned rows of sightings, the newest first. There may be none."""
        shares = _shares(people, weights)
        overall = _believed_mean(vectors, shares, np.zeros(vectors.shape[1], np.float32))
        means: dict[str | None, np.ndarray] = {None: overall}
        names = np.array([view or "" for view in views], str)
        for view in filter(None, dict.fromkeys(views)):
            own = names == view
            means[view] = _believed_mean(vectors[own], _shares(people[own], weights[own]), overall)
        plain = cls(means, _belief(shares), vectors[:0], np.empty(0, np.float32))

        newest = slice(_WHITENED_FROM)
        shares = _shares(people[newest], weights[newest])
        centred = plain.centred(vectors[newest], views[newest])
        _, lengths, axes = np.linalg.svd(centred * np.sqrt(shares)[:, None], full_matrices=False)
        strength = shares.sum() / (shares.sum() + _CROWD)
        excess = strength * lengths[:_AXES] ** 2 * vectors.shape[1] / _PEOPLE_WITHOUT_AXES
        return replace(plain, axes=axes[:_AXES], damping=1 - (1 + excess) ** -0.5)

    def __call__(self, vectors: np.ndarray, views: Sequence[str | None]) -> np.ndarray:
        """Centre and whiten each row, to a unit vector."""
        centred = self.centred(vectors, views)
        return unit(centred - (centred @ self.axes.T * self.damping) @ self.axes)

    def centred(self, vectors: np.ndarray, views: Sequence[str | None]) -> np.ndarray:
        """Take each view's mean off. A new camera, or a picture, takes that of all."""
        means = [self.means.get(view, self.means[None]) for view in views]
        return unit(vectors - np.array(means, np.float32).reshape(vectors.shape))

    def strangers_cosine(self, before: float) -> float:
        """Predict how alike strangers are once the mean is off, from how alike they were."""
        shared = max(before, 0) * (1 - self.belief) ** 2
        return shared / max(shared + 1 - before, 1e-9)


def _shares(people: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Scale the weights down so that no person's add up to more than 1."""
    rows = np.unique(people, return_inverse=True)[1]
    return (weights / np.maximum(np.bincount(rows, weights), 1)[rows]).astype(np.float32)


def _belief(shares: np.ndarray) -> float:
    others = max(float(shares.sum()) - 1, 0)
    return others / (others + _PEOPLE_A_MEAN_NEEDS)


def _believed_mean(vectors: np.ndarray, shares: np.ndarray, prior: np.ndarray) -> np.ndarray:
    belief = _belief(shares)
    return prior + belief * (shares @ vectors / shares.sum() - prior) if belief else prior

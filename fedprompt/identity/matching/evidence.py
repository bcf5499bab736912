"""Weighing whether two groups of tracks are one person, by their appearance and their times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedprompt.core.vectors import logistic
from fedprompt.identity.matching.appearance import reliability_of, score_of, weight_of
from fedprompt.identity.matching.fitting import SiteModel
from fedprompt.identity.matching.sightings import FORGIVEN, SightingRecord, pairs_at_once
from fedprompt.protocol.tracks import Person

Rows = list[int]

# The log odds that a link needs. A wrong one draws in more lookalikes, unless people are seen
# together, which undoes it. Two groups in a crowd need most: two who look alike do so in every
# track, which is not new evidence.
_NEEDED = (-0.4, -1.3)  # at a closeness of 0 and of 1
_MORE_FOR_TWO_GROUPS = 1.5  # in a crowd
_NO_CROWD = 30
_CROWD = 300


class Evidence:
    """What each two of a few tracks say of being one person. A group is a list of their rows."""

    def __init__(
        self, model: SiteModel, tracks: Sequence[SightingRecord], vectors: np.ndarray
    ) -> None:
        self.model = model
        self.tracks = tracks
        self.vectors = vectors  # standardised
        self.cosines = vectors @ vectors.T
        self.weights = weight_of([track.crops_seen for track in tracks])
        self.seconds = np.array([track.seconds for track in tracks])
        views = np.array([track.view or "" for track in tracks], str)
        self.is_within = (views[:, None] == views) & (views != "")
        self.transit, self.against = model.transits.log_odds(tracks)
        self.together_s = np.zeros(self.cosines.shape)
        for first, second, seconds in pairs_at_once(tracks):
            self.together_s[first, second] = self.together_s[second, first] = seconds

    def margin(self, first: Rows, second: Rows) -> float:
        """Say by how much their log odds of being one person exceed what a link needs."""
        if self.were_together(first, second):
            return -math.inf
        ours, theirs = self._outfits(first), self._outfits(second)
        margins = Groups(self, ours + theirs).margins(np.arange(len(ours)))
        return float(margins[:, len(ours) :].max())

    def _outfits(self, rows: Rows) -> list[Rows]:
        """Part a person whom a user has vouched for in several outfits. Their sum matches none."""
        confirmed = [row for row in rows if self.tracks[row].is_confirmed]
        if len(confirmed) < 2:
            return [rows]
        margins = Groups(self, [[row] for row in confirmed]).margins(np.arange(len(confirmed)))
        distinct: list[int] = []
        for position in range(len(confirmed)):
            if not (margins[position, distinct] > 0).any():
                distinct.append(position)
        nearest = self.cosines[rows][:, np.array(confirmed)[distinct]].argmax(1)
        return [np.array(rows)[nearest == outfit].tolist() for outfit in np.unique(nearest)]

    def were_together(self, first: Rows, second: Rows) -> bool:
        """Whether one camera saw both for longer than a tracker's faults explain."""
        shorter_s = min(self.seconds[first].sum(), self.seconds[second].sum())
        return self.together_s[first][:, second].sum() > FORGIVEN * shorter_s

    def certainty(self, first: int, second: int) -> float:
        """Give the probability that two rows show one person, from those two alone.

        Against the person's other tracks, each of two merged people would vouch for themselves.
        """
        if self.tracks[first].is_confirmed and self.tracks[second].is_confirmed:
            return 1.0
        return float(logistic(Groups(self, [[first], [second]]).log_odds(0)[1]))


class Groups:
    """The evidence between each two of some groups, kept as sums so that a join is quick.

    Their times count by the best transit between any two of their tracks. It would be wrong to
    follow one route through them, as a person is in overlapping views at once.
    """

    def __init__(self, evidence: Evidence, groups: Sequence[Rows]) -> None:
        self._appearance = evidence.model.appearance
        self._needed = np.interp(evidence.model.closeness, (0, 1), _NEEDED)
        people = max(evidence.model.transits.crowd.people, 1)
        self._crowding = np.interp(math.log(people), np.log([_NO_CROWD, _CROWD]), (0, 1))
        rows = [row for group in groups for row in group]
        self._sizes = np.array([len(group) for group in groups])
        firsts = self._sizes.cumsum() - self._sizes

        def gathered(reduction: np.ufunc, pairs: np.ndarray) -> np.ndarray:
            down = reduction.reduceat(pairs[rows], firsts, axis=0)
            return reduction.reduceat(down[:, rows], firsts, axis=1)

        people_now = np.array([track.person.number for track in evidence.tracks])
        weights = evidence.weights[:, None] * evidence.weights
        self._weights = np.add.reduceat(evidence.weights[rows], firsts)
        self._products = gathered(np.add, weights * evidence.cosines)
        self._within = gathered(np.add, weights * evidence.is_within)
        self._linked = gathered(np.add, weights * (people_now[:, None] == people_now))
        self._transit = gathered(np.maximum, evidence.transit)
        self._against = gathered(np.minimum, evidence.against)

    def join(self, group: int, other: int) -> None:
        """Add the other to the group. Its own row means nothing from then on."""
        for reduction, pairs in (
            (np.add, self._products),
            (np.add, self._within),
            (np.add, self._linked),
            (np.maximum, self._transit),
            (np.minimum, self._against),
        ):
            pairs[group] = reduction(pairs[group], pairs[other])
            pairs[:, group] = reduction(pairs[:, group], pairs[:, other])
        self._weights[group] += self._weights[other]
        self._sizes[group] += self._sizes[other]

    def log_odds(self, group: int | np.ndarray) -> np.ndarray:
        """Give those of a group being one person with each group. An array gives a row for each."""
        squares = np.maximum(self._products.diagonal(), 1e-9)
        cosines = self._products[group] / np.sqrt(squares[group, None] * squares)
        weight = self._weights[group, None]
        appearance = self._appearance.log_ratio(
            score_of(self._appearance.similarity(cosines)),
            self._within[group] / weight / self._weights,
            reliability_of(weight, self._weights),
        )
        return appearance + self._transit[group] + self._against[group]

    def margins(self, group: int | np.ndarray) -> np.ndarray:
        """Give the same, less what a link needs."""
        are_groups = np.minimum(self._sizes[group, None], self._sizes) > 1
        return (
            self.log_odds(group) - self._needed - self._crowding * _MORE_FOR_TWO_GROUPS * are_groups
        )

    def linked_now(self, group: int | np.ndarray) -> np.ndarray:
        """Give the share of its pairs of tracks with each group that have one person already."""
        return self._linked[group] / self._weights[group, None] / self._weights


@dataclass(frozen=True)
class Neighbourhood:
    """Some tracks and their rivals, as rows of one body of evidence."""

    evidence: Evidence
    own: Rows
    rivals: dict[Person, Rows]  # the most promising first

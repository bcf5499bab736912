"""Weighing whether two groups of tracks are one person."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from fedprompt.core.vectors import logistic
from fedprompt.identity.matching.appearance import noise_of, similarity
from fedprompt.identity.matching.fitting import SiteModel
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.protocol.tracks import Person

Rows = list[int]

# The log odds that a link needs. Where looks are weak, most people are in pieces, and a wrong link
# costs less than a missed one: one chance in three will do. A model that brings one person's
# tracks close does the same for lookalikes, so it needs more, until the gallery is large enough
# to show how alike strangers can get. Tuning makes such a model.
_LEAST_LOG_ODDS = math.log(1 / 2)
_WEAK_LOOKS = 0.5  # the similarity of one person across cameras
_MORE_PER_SIMILARITY = 8.0
_MORE_AT_MOST = 2.0
_FEW_PEOPLE = 100
_MORE_FOR_TWO_GROUPS = 1.2  # two who look alike do so in every track, which is not new evidence


class Evidence:
    """A few tracks with their similarities. A group is a list of their rows."""

    def __init__(
        self, model: SiteModel, tracks: Sequence[SightingRecord], vectors: np.ndarray
    ) -> None:
        self.tracks = tracks
        self.vectors = vectors  # standardised
        self.similarities = similarity(vectors @ vectors.T, model.looks.strangers_cosine)
        self._model = model
        self._link = cache(lambda a, b: model.transits.log_odds(tracks[a], tracks[b]))
        self._views = [track.view for track in tracks]
        strength = model.looks.same[0] - _WEAK_LOOKS
        more = min(max(_MORE_PER_SIMILARITY * strength, 0), _MORE_AT_MOST)
        doubt = _FEW_PEOPLE / max(model.transits.crowd.people, _FEW_PEOPLE)
        self._needed = _LEAST_LOG_ODDS + more * doubt

    def margin(self, first: Rows, second: Rows) -> float:
        """By how much their log odds of being one person exceed what a link needs."""
        are_groups = min(len(first), len(second)) > 1
        needed = self._needed + (_MORE_FOR_TWO_GROUPS if are_groups else 0)
        return self.log_odds(first, second) - needed

    def certainty(self, first: int, second: int) -> float:
        """The probability that two rows show one person, from those two alone.

        Against the person's other tracks, each of two merged people would vouch for themselves.
        """
        if self.tracks[first].is_confirmed and self.tracks[second].is_confirmed:
            return 1.0
        return float(logistic(self.log_odds([first], [second])))

    def log_odds(self, first: Rows, second: Rows) -> float:
        """From their looks, and from the route that they would make as one."""
        within = [(a, b) for a in first for b in second if self._views[a] == self._views[b]]
        if any(self.tracks[a].was_with(self.tracks[b]) for a, b in within):
            return -math.inf
        looks = max(
            self._looks(one, other)
            for one in self._outfits(first)
            for other in self._outfits(second)
        )
        return looks + self._route(first, second)

    def _looks(self, first: Rows, second: Rows) -> float:
        views = self._views
        within = sum(views[a] == views[b] is not None for a in first for b in second)
        mean = self.similarities[first][:, second].mean()
        share = within / (len(first) * len(second))
        return float(self._model.looks.log_ratio(mean, share, noise_of(len(first), len(second))))

    def _outfits(self, rows: Rows) -> list[Rows]:
        """A user may have vouched for several looks. A mean over all would match none of them."""
        anchors = [row for row in rows if self.tracks[row].is_confirmed]
        if len(anchors) < 2:
            return [rows]
        nearest = self.similarities[rows][:, anchors].argmax(1)
        return [np.array(rows)[nearest == anchor].tolist() for anchor in set(nearest.tolist())]

    def _route(self, first: Rows, second: Rows) -> float:
        first, second = self._in_order(first), self._in_order(second)
        if not (first and second):
            return self._model.transits.log_odds_untimed
        joined = self._links(self._in_order(first + second))
        gain = sum(joined) - sum(self._links(first)) - sum(self._links(second))
        # Two who are both about all day would gain from every gap that the other halves.
        return min(gain, max(joined))

    def _in_order(self, rows: Rows) -> Rows:
        timed = [row for row in rows if self._views[row] is not None]
        return sorted(timed, key=lambda row: self.tracks[row].start)

    def _links(self, rows: Rows) -> list[float]:
        return [self._link(earlier, later) for earlier, later in pairwise(rows)]


@dataclass(frozen=True)
class Neighbourhood:
    """Some tracks and their rivals, as rows of one body of evidence."""

    evidence: Evidence
    own: Rows
    rivals: dict[Person, Rows]  # the most promising first

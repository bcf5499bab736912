"""What two cameras, and the time between them, say about two tracks being one person."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fedprompt.identity.matching.sightings import SightingRecord, spans_of

# From the end of one track to the start of the next. The first bin is for being in both at once.
GAP_EDGES_S = np.array(
    [0, 2, 4, 6, 9, 13, 20, 30, 45, 68, 100, 150, 230, 350, 600, 1800, 5400, 16_200, 48_600], float
)
GAP_BINS = len(GAP_EDGES_S) + 1

_RETURNS = 0.5
_ALWAYS_ABOUT = 4  # people, even at a site that has seen none


@dataclass(frozen=True, kw_only=True)
class Crowd:
    """How many people a site has seen, and how fast they come."""

    people: int
    arrivals_per_s: float

    def odds(self, gap_s: ArrayLike) -> np.ndarray:
        """Give those of one given person coming next, against a newcomer, before any learning.

        They are one among all who have come since they left. That is never more than the whole
        gallery, so no gap rules anyone out.
        """
        since = np.minimum(np.maximum(gap_s, 0) * self.arrivals_per_s, self.people)
        return _RETURNS / (since + _ALWAYS_ABOUT)


@dataclass(frozen=True, kw_only=True, eq=False)
class Transits:
    """By how much each pair of views, at each gap, beats the crowd's odds.

    The tables have a last row and column for any view that is too new or too quiet for its own.
    """

    crowd: Crowd
    views: Mapping[str | None, int]
    factors: np.ndarray  # (views left, views entered, GAP_BINS)
    at_once: np.ndarray  # (views, views): 1 if they may overlap, and near 0 if they prove not to

    def log_odds(self, tracks: Sequence[SightingRecord]) -> tuple[np.ndarray, np.ndarray]:
        """For each two tracks, give the log odds that the later continues the earlier's person.

        Also give what counts against them if they were at once, in views that do not overlap.
        """
        views = np.array([self.views.get(track.view, -1) for track in tracks], int)
        starts, ends = spans_of(tracks)
        is_earlier = starts[:, None] <= starts
        is_timed = np.array([track.camera is not None for track in tracks], bool)
        is_timed = is_timed[:, None] & is_timed
        gaps_s = np.where(is_timed, starts - ends[:, None], np.inf)
        factors = self.factors[views[:, None], views, GAP_EDGES_S.searchsorted(gaps_s)]
        onwards = np.log(self.crowd.odds(gaps_s) * np.where(is_timed, factors, 1))
        is_at_once = np.maximum(gaps_s, gaps_s.T) < 0
        against = np.where(is_at_once, np.log(self.at_once[views[:, None], views]), 0)
        return np.where(is_earlier, onwards, onwards.T), against

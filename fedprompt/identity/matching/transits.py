"""What two cameras, and the time between them, say about two tracks being one person."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fedprompt.identity.matching.sightings import SightingRecord

# From the end of one track to the start of the next. The first bin is for being in both at once.
GAP_EDGES_S = np.array(
    [0, 2, 4, 6, 9, 13, 20, 30, 45, 68, 100, 150, 230, 350, 600, 1800, 5400, 16_200, 48_600], float
)
GAP_BINS = len(GAP_EDGES_S) + 1

_RETURNS = 0.4
_ALWAYS_ABOUT = 4  # people, even at a site that has seen none


@dataclass(frozen=True, kw_only=True)
class Crowd:
    """How many people a site has seen, and how fast they come."""

    people: int
    arrivals_per_s: float

    def odds(self, gap_s: ArrayLike) -> np.ndarray:
        """Of one given person coming next, against a newcomer, before anything has been learnt.

        They are one among all who have come since they left. That is never more than the whole
        gallery, so no gap rules anyone out.
        """
        since = np.minimum(np.maximum(gap_s, 0) * self.arrivals_per_s, self.people)
        return _RETURNS / (since + _ALWAYS_ABOUT)


@dataclass(frozen=True, kw_only=True, eq=False)
class Transits:
    """By how much each pair of views, at each gap, beats the crowd's odds."""

    crowd: Crowd
    views: Mapping[str | None, int]
    factors: np.ndarray  # (views left, views entered, GAP_BINS)
    usual_factors: np.ndarray  # (2, GAP_BINS), across cameras and within one; for a new view

    def log_odds(self, earlier: SightingRecord, later: SightingRecord) -> float:
        """Of a track being the next of the earlier one's person, against a newcomer's first."""
        gap_s = later.start - earlier.end
        left = self.views.get(earlier.view)
        entered = self.views.get(later.view)
        if left is None or entered is None:
            factors = self.usual_factors[int(earlier.view == later.view)]
        else:
            factors = self.factors[left, entered]
        return float(np.log(self.crowd.odds(gap_s) * factors[GAP_EDGES_S.searchsorted(gap_s)]))

    @property
    def log_odds_untimed(self) -> float:
        """The same, for someone who is only known from an enrolment."""
        return float(np.log(self.crowd.odds(np.inf)))

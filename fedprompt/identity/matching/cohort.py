"""How sure a likeness is, measured against the site's own other people.

A cosine means little by itself: backbones differ, and so do crowds, and a white shirt has more
lookalikes than a striped one. So each of the two vectors is also compared with a cohort of other
people from the same gallery, as in the adaptive score normalisation of speaker recognition. That
says how high the best of so many strangers would score by chance, and how widely strangers spread.
A pair's **lead** is its score above that best stranger, in those spreads.

The lead carries over between sites, backbones and sizes of gallery. Only the step from a lead to a
probability has constants. They were fitted on the training people of four data sets, and for tracks
also on footage, mostly under weak backbones. So they understate what a strong one can tell.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fedprompt.protocol.tracks import SURE

_NEAREST = 10  # people of a cohort, from whom the best stranger is predicted
_COPY = 1 - 1e-6  # a cosine
_USUAL_SPREAD = 0.16  # of strangers' scores

# What the priors are worth, in people.
_LEVEL_WORTH = 1
_SPREAD_WORTH = 4
_BELL_CURVE_WORTH = 2

# The calibration, in log odds: of pictures, then of tracks, then of copies.
_FLATTENS_AT = 2.0  # a lead
_SLOPE = 3.0
_SLOPE_PER_REACH = 5.6
_SLOPE_PER_LOG_PEOPLE = 0.28
_CROWD = 50  # people, beyond whom whitening holds the reach down
_LEAST_SLOPE = 1.5
_OFFSET = -0.7
_PER_REACH = 1.3
_PER_LOG_PEOPLE = 0.15

_TRACK_PER_LEAD = 0.6
_TRACK_PER_RIVALRY = 0.35
_TRACK_PER_TIMING = 0.5
_TRACK_IF_CLOSE = 2.2
_TRACK_OFFSET = -0.5

_COPY_LEAD = 8
_COPY_SCORES = (1.3, 3.0)  # its bounds: 13 and 400 times as near as the best stranger
_COPY_PER_SCORE = 8.0
_SURE_LOG_ODDS = math.log(SURE / (1 - SURE))


@dataclass(frozen=True, kw_only=True, eq=False)
class Leads:
    """Aligned arrays, with an entry for each two vectors that were compared."""

    lead: np.ndarray
    rivalry: np.ndarray  # the lead of whoever else is nearest to the first, if they have one
    best_stranger: np.ndarray  # a score
    reach: np.ndarray  # of that above a typical stranger's; it is low for a good backbone
    spread: np.ndarray
    people: int  # whom it could have been

    def of_a_picture(self) -> np.ndarray:
        """Give log odds for a search, where as many are for strangers as for known people.

        They flatten out, as beyond some lead the mistakes are doubles in the same clothes. The
        further that strangers reach, the more of those there are.
        """
        slope, offset = self._picture_line()
        return self._or_copy(slope * np.arcsinh(self.lead / _FLATTENS_AT) + offset, self.lead)

    def cosine_to_be_sure(self) -> np.ndarray:
        """Give the one at which a search would be."""
        slope, offset = self._picture_line()
        lead = _FLATTENS_AT * np.sinh((_SURE_LOG_ODDS - offset) / slope)
        return np.tanh(self.best_stranger + np.minimum(lead * self.spread, self._copies_from()))

    def of_a_track(self, timing: np.ndarray, closeness: np.ndarray) -> np.ndarray:
        """Give log odds for tracks that have been linked, and so have beaten their rivals once.

        `timing` is what each one's camera and time add to the linker's log odds. `closeness`, from
        0 to 1, is how surely a wrong link would have been undone by their being seen together.
        """
        appearance = _TRACK_PER_LEAD * self.lead - _TRACK_PER_RIVALRY * self.rivalry
        context = (_TRACK_PER_TIMING * timing + _TRACK_IF_CLOSE * closeness)[:, None]
        return self._or_copy(appearance + context + _TRACK_OFFSET, self.lead - self.rivalry)

    def _picture_line(self) -> tuple[np.ndarray, np.ndarray]:
        """Give a slope and an offset. What a crowd adds to the reach says nothing of doubles."""
        crowd = _SLOPE_PER_LOG_PEOPLE * math.log(min(self.people, _CROWD))
        slope = np.maximum(_SLOPE - _SLOPE_PER_REACH * self.reach + crowd, _LEAST_SLOPE)
        offset = _OFFSET - _PER_REACH * self.reach - _PER_LOG_PEOPLE * math.log(self.people)
        return slope, offset

    def _or_copy(self, log_odds: np.ndarray, lead: np.ndarray) -> np.ndarray:
        """Raise those of near copies, which are closer than doubles get."""
        beyond = lead * self.spread - self._copies_from()
        return np.maximum(log_odds, _SURE_LOG_ODDS + _COPY_PER_SCORE * beyond)

    def _copies_from(self) -> np.ndarray:
        return np.clip(_COPY_LEAD * self.spread, *_COPY_SCORES)


@dataclass(frozen=True, kw_only=True, eq=False)
class Cohort:
    """Other people's standardised vectors: the nearest to those in question, and a fair sample."""

    vectors: np.ndarray  # in order of `people`
    people: np.ndarray  # whose each is
    is_sampled: np.ndarray
    size: int  # how many other people there are, of whom these are some
    drawn: np.ndarray  # cosines between drawn figures, which stand in while there are few

    def leads(self, first: np.ndarray, second: np.ndarray, unseen: int = 0) -> Leads:
        """Compare each of the first vectors with each of the second.

        `unseen` counts strangers to reckon with, beyond those whom the gallery holds.
        """
        level, variance, nearest = (
            (ours[:, None] + theirs) / 2
            for ours, theirs in zip(self._strangers(first), self._strangers(second), strict=True)
        )
        size = self.size if self.is_sampled.any() else 0
        level = _blend(level, size, float(self.drawn.mean()), _LEVEL_WORTH)
        usual = max(_USUAL_SPREAD, float(_score(self.drawn).std()))
        variance = variance / np.maximum(1 - level**2, 1e-6) ** 2  # of scores, from that of cosines
        spread = np.sqrt(_blend(variance, max(size - 1, 0), usual**2, _SPREAD_WORTH))

        # By a bell curve the best stranger is so many spreads out. The nearest people correct that.
        out = _spreads_out(0.5 / (self.size + unseen + 1))
        best = _score(level) + out * spread
        if count := min(_NEAREST, len(np.unique(self.people))):
            shares = (np.arange(count) + 0.7) / (max(self.size, count) + 0.4)
            further = out - np.mean([_spreads_out(share) for share in shares])
            best = _blend(nearest + further * spread, count, best, _BELL_CURVE_WORTH)
        rival = _score((first @ self.vectors.T).max(1, initial=-1, keepdims=True))
        return Leads(
            lead=(_score(first @ second.T) - best) / spread,
            rivalry=np.maximum(rival - best, 0) / spread,
            best_stranger=best,
            reach=np.maximum(best - _score(level), 0),
            spread=spread,
            people=self.size + 1,
        )

    def _strangers(self, vectors: np.ndarray) -> np.ndarray:
        """Give three rows: the mean and variance of cosines, and the nearest people's score."""
        found = np.zeros((3, len(vectors)))
        cosines = vectors @ self.vectors.T
        if self.is_sampled.any():
            found[:2] = cosines[:, self.is_sampled].mean(1), cosines[:, self.is_sampled].var(1)
        if len(self.people):
            firsts = np.unique(self.people, return_index=True)[1]
            closest = np.maximum.reduceat(cosines, firsts, axis=1)
            found[2] = _score(np.sort(closest)[:, -_NEAREST:]).mean(1)
        return found


def cosines_among(vectors: np.ndarray) -> np.ndarray:
    """Give that of each two, once."""
    return (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]


def _score(cosines: np.ndarray) -> np.ndarray:
    return np.arctanh(np.clip(cosines, -_COPY, _COPY, dtype=float))


def _spreads_out(share: float) -> float:
    """Say how many standard deviations above its mean a bell curve has this share beyond it."""
    return NormalDist().inv_cdf(1 - share)


def _blend(
    measured: np.ndarray, evidence: float, prior: float | np.ndarray, worth: float
) -> np.ndarray:
    return (measured * evidence + prior * worth) / (evidence + worth)

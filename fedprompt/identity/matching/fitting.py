"""Learning a site's appearance and transits from its own recent tracks, with no labels.

Each track continued one of the people before it, or was a newcomer. Expectation-maximisation
shares it out among those, and fits both models to the shares. So a site where the same few are
about all day learns to expect them, and a street learns to expect strangers. Every estimate starts
from a prior, which is all that there is on the first morning.

Appearance alone cannot tell a few people who look unlike themselves from many who look alike, so
the priors follow the site's closeness. Where nearly every two people have been seen at once, that
soon undoes a wrong link, and the priors are bold. Elsewhere nothing does, and they are wary.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedprompt.identity.matching.appearance import (
    LOGISTIC_SPREAD,
    USUAL_RELIABILITY,
    Appearance,
    reliability_of,
    score_of,
    similarity,
    weight_of,
    widening,
)
from fedprompt.identity.matching.cohort import cosines_among
from fedprompt.identity.matching.sightings import SightingRecord, spans_of
from fedprompt.identity.matching.standardising import Standardiser
from fedprompt.identity.matching.transits import GAP_BINS, GAP_EDGES_S, Crowd, Transits

_ITERATIONS = 15

# The priors, each with how much evidence it is worth.
_SAME = (1.9, 1.4)  # across cameras, at a closeness of 0 and of 1
_SAME_SPREAD = (0.21, 0.3)  # likewise
_SAME_WITHIN = 1.15  # times that across cameras
_SAME_WORTH = 4  # tracks
_STRANGERS_SPREAD = 0.22
_STRANGERS_WORTH = 8  # people
_TAIL_WORTH = 30  # people
_TRANSIT_WORTH = 0.7  # walks
_GAP_BETWEEN_TRACKS_S = 10.0

_FEW_PEOPLE = (25, 50)  # up to which a site can be close, and from which it cannot
_TOGETHER = (0.3, 0.6)  # the shares of pairs seen at once, for a closeness of 0 and of 1
_PAIRS_APART = 2  # a prior, so that a site's first few tracks do not make it close
_STRANGERS_SPREADS = (0.03, 0.3)  # the bounds; a wider one is of people who are in pieces
_WIDEST_DRAWN_SPREAD = 0.8  # at which a near copy still stands out
_LEAST_SEPARATION = 1.5  # of the two means, in the strangers' spreads
_NEWEST_FOR_STRANGERS = 300  # tracks
_ONE_SIGMA = 84.1  # a percentile
_CHOICES_WITH_SHARES = 20  # for each track; the less alike are hopeless
_LEAST_WITH_SHARES = 20_000
_STRANGERS_IN_TAIL = 0.5  # for each track
_NEIGHBOURING_BINS = 0.5  # how much a walk counts for in the bins beside its own
_AT_ONCE_IF_OVERLAPPING = 0.2  # the least share of the walks between two such views
_MAX_VIEWS = 128  # that have transits of their own: the busiest


@dataclass(frozen=True)
class SiteModel:
    """All that has been learnt of a site."""

    appearance: Appearance
    transits: Transits
    closeness: float  # from 0 for people who pass, to 1 for people who are all seen together


@dataclass(frozen=True, kw_only=True, eq=False)
class Choices:
    """Aligned arrays, with an entry for each track and each person whom it could have been."""

    track: np.ndarray
    last_track: np.ndarray  # of that person until then
    score: np.ndarray  # against their tracks until then
    reliability: np.ndarray
    within: np.ndarray  # the share of those that the same camera saw
    gap_s: np.ndarray  # since the last of them

    def at(self, rows: np.ndarray) -> "Choices":
        return Choices(**{name: values[rows] for name, values in vars(self).items()})


class _Past:
    """A site's recent tracks as arrays, in order of their starts."""

    def __init__(self, tracks: Sequence[SightingRecord], vectors: np.ndarray) -> None:
        busiest = Counter(track.view for track in tracks).most_common(_MAX_VIEWS)
        self.numbers = {view: number for number, (view, _) in enumerate(busiest)}
        self.views = np.array([self.numbers.get(t.view, len(busiest)) for t in tracks], int)
        self.people = np.unique([track.person.number for track in tracks], return_inverse=True)[1]
        self.count_of_people = len(set(self.people.tolist()))
        self.starts, self.ends = spans_of(tracks)
        self.weights = weight_of([track.crops_seen for track in tracks]).astype(np.float32)
        self.cosines = vectors @ vectors.T
        recordings = np.array([track.recording or 0 for track in tracks])
        self.is_beside = (self.views[:, None] == self.views) & (recordings[:, None] == recordings)
        self.is_beside &= (self.starts[:, None] <= self.ends) & (self.starts <= self.ends[:, None])

    def closeness(self) -> float:
        """Rate the share of one camera's pairs of tracks whose people are one, or were together."""
        are_close = np.zeros((self.count_of_people,) * 2, np.float32)
        first, second = np.nonzero(self.is_beside)
        are_close[self.people[first], self.people[second]] = 1
        weights = np.zeros((len(self.numbers) + 1, self.count_of_people), np.float32)
        np.add.at(weights, (self.views, self.people), self.weights)
        pairs = (weights.sum(1) ** 2).sum() + _PAIRS_APART
        share = (weights @ are_close * weights).sum() / pairs
        is_few = np.interp(np.minimum(weights.sum(0), 1).sum(), _FEW_PEOPLE, (1, 0))
        return float(np.interp(share, _TOGETHER, (0, 1)) * is_few)

    def arrivals_per_s(self) -> float:
        """Give the rate while the site is open: the longest gaps, such as nights, are cut short."""
        gaps = np.append(np.diff(self.starts), _GAP_BETWEEN_TRACKS_S)
        gap_s = max(np.minimum(gaps, np.percentile(gaps, 95)).mean(), 1e-3)
        return float(max(self.count_of_people, 1) / len(gaps) / gap_s)

    def choices(self, appearance: Appearance) -> Choices:
        """Set each track against each earlier person."""
        starts, ends, weights = self.starts, self.ends, self.weights
        rows = np.arange(len(starts))
        columns = np.argsort(self.people, kind="stable").astype(np.int16)
        first_columns = np.unique(self.people[columns], return_index=True)[1]
        is_earlier = columns < rows[:, None]  # (tracks, tracks by person)
        is_within = is_earlier & (self.views[:, None] == self.views[columns])
        is_beside = is_earlier & self.is_beside[:, columns]

        def by_person(values: np.ndarray) -> np.ndarray:
            return np.add.reduceat(values, first_columns, axis=1, dtype=np.float32)

        sizes = by_person(is_earlier)
        pairs = track, person = np.nonzero((sizes > 0) & (by_person(is_beside) == 0))
        last_track = columns[first_columns[person] + sizes[pairs].astype(int) - 1]
        earlier_weights = is_earlier * weights[columns]
        weight = by_person(earlier_weights)[pairs]
        products = by_person(self.cosines[:, columns] * earlier_weights)
        # What each track added to the squared length of its own person's sum.
        growth = weights * (weights + 2 * products[rows, self.people])
        squares = np.maximum(by_person(is_earlier * growth[columns])[pairs], 1e-9)
        return Choices(
            track=track,
            last_track=last_track,
            score=score_of(appearance.similarity(products[pairs] / np.sqrt(squares))),
            reliability=reliability_of(weight, weights[track]),
            within=by_person(is_within * weights[columns])[pairs] / weight,
            gap_s=starts[track] - ends[last_track],
        )


def fit(
    tracks: Sequence[SightingRecord],
    vectors: np.ndarray,
    standardiser: Standardiser,
    drawn: np.ndarray,
    people: int,
) -> SiteModel:
    """Fit a model to tracks, in order of their starts, and their standardised vectors.

    `drawn` holds vectors of a few drawn figures, which stand in for strangers until some have come.
    `people` counts the whole gallery's.
    """
    past = _Past(tracks, vectors)
    views = len(past.numbers) + 1
    transits = Transits(
        crowd=Crowd(people=people, arrivals_per_s=past.arrivals_per_s()),
        views=past.numbers,
        factors=np.ones((views, views, GAP_BINS)),
        at_once=np.ones((views, views)),
    )
    closeness = past.closeness()
    model = SiteModel(_prior_appearance(past, standardiser, drawn, closeness), transits, closeness)
    if len(tracks) < 2:
        return model
    fitting = _Fitting(past, model)
    for _ in range(_ITERATIONS):
        model = fitting.improve(model)
    return model


class _Fitting:
    """The steps of expectation-maximisation."""

    def __init__(self, past: _Past, prior: SiteModel) -> None:
        self._prior = prior.appearance
        self._people = past.count_of_people
        self._tracks = len(past.views)
        self._all = choices = past.choices(prior.appearance)
        self._crowd_odds = prior.transits.crowd.odds(choices.gap_s)
        gap_bins = GAP_EDGES_S.searchsorted(choices.gap_s)
        cell = (past.views[choices.last_track], past.views[choices.track], gap_bins)
        self._cells = np.ravel_multi_index(cell, prior.transits.factors.shape)
        excess = (choices.score - np.mean(self._prior.strangers)) / widening(choices.reliability)
        count = max(_CHOICES_WITH_SHARES * self._tracks, _LEAST_WITH_SHARES)
        self._rows = np.argsort(-excess)[:count]
        self._excess = excess[self._rows]  # over strangers, at the usual reliability
        self._hopeful = choices.at(self._rows)

    def improve(self, model: SiteModel) -> SiteModel:
        hopeful = self._hopeful
        factors = model.transits.factors.copy()
        factors[..., 0] *= model.transits.at_once
        odds = self._crowd_odds * factors.ravel()[self._cells]
        ratios = model.appearance.log_ratio(hopeful.score, hopeful.within, hopeful.reliability)
        weights = odds[self._rows] * np.exp(np.minimum(ratios, 50))
        shares = weights / self._totals(hopeful, weights)
        transits = self._transits(model.transits, shares, odds)
        return replace(model, appearance=self._appearance(shares), transits=transits)

    def _totals(self, choices: Choices, weights: np.ndarray) -> np.ndarray:
        """Add up all choices of each one's track. A newcomer weighs 1."""
        return 1 + np.bincount(choices.track, weights, self._tracks)[choices.track]

    def _appearance(self, shares: np.ndarray) -> Appearance:
        prior, hopeful = self._prior, self._hopeful
        kinds = np.stack([1 - hopeful.within, hopeful.within])
        weighted = kinds * shares
        means = np.linalg.solve(
            weighted @ kinds.T + _SAME_WORTH * np.eye(2),
            weighted @ (hopeful.score / hopeful.reliability) + _SAME_WORTH * np.array(prior.same),
        )
        spread = self._strangers_spread(shares)
        least = (np.array(prior.strangers) + _LEAST_SEPARATION * spread) / USUAL_RELIABILITY
        across, within = np.maximum(means, least).tolist()
        return replace(prior, same=(across, within), strangers_spread=spread)

    def _strangers_spread(self, shares: np.ndarray) -> float:
        """Fit it to their most alike. Taken for one person, those would drag the whole fit down."""
        prior = self._prior.strangers_spread
        strangers_above = np.cumsum(1 - shares)
        wanted = _STRANGERS_IN_TAIL * self._tracks
        is_far_out = wanted < 0.05 * len(self._all.track)
        if not (is_far_out and strangers_above.max(initial=0) > wanted):
            return prior
        excess = self._excess[strangers_above.searchsorted(wanted)]
        measured = LOGISTIC_SPREAD * excess / math.log(len(self._all.track) / wanted - 1)
        return max(_blend(measured, self._people, prior, _TAIL_WORTH), _STRANGERS_SPREADS[0])

    def _transits(self, transits: Transits, shares: np.ndarray, odds: np.ndarray) -> Transits:
        """Divide walks seen by walks expected. Few fall back on what is usual for all views."""
        shape, size = transits.factors.shape, transits.factors.size
        chances = self._crowd_odds / self._totals(self._all, odds)
        seen = np.bincount(self._cells[self._rows], shares, size).reshape(shape)
        expected = np.bincount(self._cells, chances, size).reshape(shape)
        overall = _factor(seen.sum(), expected.sum(), 1.0, worth=2)
        is_within = np.diag(np.arange(len(seen)) < len(transits.views))
        at_once = np.where(is_within, 1, _at_once(seen))
        seen, expected = _smoothed(seen), _smoothed(expected)
        usual = np.stack(
            [
                _factor(seen[kind].sum(0), expected[kind].sum(0), overall)
                for kind in (~is_within, is_within)
            ]
        )
        factors = _factor(seen, expected, usual[is_within.astype(int)])
        return replace(transits, factors=factors, at_once=at_once)


def _prior_appearance(
    past: _Past, standardiser: Standardiser, drawn: np.ndarray, closeness: float
) -> Appearance:
    """Measure strangers on the people as they stand. The rest is assumed."""
    newest = slice(-_NEWEST_FOR_STRANGERS, None)
    people, views, weights = past.people[newest], past.views[newest], past.weights[newest]
    cosines, are_two = past.cosines[newest, newest], people[:, None] != people
    others = max(len(set(people.tolist())) - 1, 0)
    drawn_cosines = cosines_among(drawn)
    drawn_level = float(drawn_cosines.mean())

    level = standardiser.strangers_cosine(drawn_level)
    if others:
        # A few people who look closer than expected may be one, so that is believed only slowly.
        measured = np.median(cosines[are_two])
        level = _blend(measured, others, level, _STRANGERS_WORTH if measured > level else 0.5)
    scores = score_of(similarity(cosines, level))
    widths = widening(reliability_of(weights[:, None], weights))
    means, residuals = [], []
    for is_within in (False, True):
        pairs = are_two & ((views[:, None] == views) == is_within)
        count = len(set(people[pairs.any(1)].tolist())) - 1
        means.append(
            _blend(np.median(scores[pairs]), count, 0, _STRANGERS_WORTH) if count > 0 else 0
        )
        residuals.append((scores[pairs] - means[-1]) / widths[pairs])

    # A backbone that finds many drawn strangers alike can vouch only for near copies.
    drawn_spread = np.percentile(score_of(similarity(drawn_cosines, drawn_level)), _ONE_SIGMA)
    drawn_spread /= widening(reliability_of(weight_of(1), weight_of(1)))
    spread = float(np.clip(drawn_spread, _STRANGERS_SPREAD, _WIDEST_DRAWN_SPREAD))
    narrowest, widest = _STRANGERS_SPREADS[0], max(_STRANGERS_SPREADS[1], spread)
    same = float(np.interp(closeness, (0, 1), _SAME)) * spread / _STRANGERS_SPREAD
    if others:
        measured = np.percentile(np.concatenate(residuals), _ONE_SIGMA)
        spread = min(max(_blend(measured, others, spread, _STRANGERS_WORTH), narrowest), widest)
    return Appearance(
        strangers_cosine=level,
        strangers=(means[0], means[1]),
        strangers_spread=spread,
        same=(same, _SAME_WITHIN * same),
        same_spread=float(np.interp(closeness, (0, 1), _SAME_SPREAD)),
    )


def _blend(measured: float | np.floating, evidence: float, prior: float, worth: float) -> float:
    return float((measured * evidence + prior * worth) / (evidence + worth))


def _factor(
    seen: np.ndarray, expected: np.ndarray, prior: np.ndarray | float, worth: float = _TRANSIT_WORTH
) -> np.ndarray:
    """Give the mean of a rate under a gamma prior, which is never 0."""
    return (seen + worth) / (expected + worth / prior)


def _at_once(walks: np.ndarray) -> np.ndarray:
    """Give near 0 for two views that many have walked between, and none were in at once.

    A quiet site seldom has strangers in both either, so the factors alone would never learn it.
    """
    both_ways = walks + walks.transpose(1, 0, 2)
    expected = _AT_ONCE_IF_OVERLAPPING * both_ways.sum(-1)
    return np.minimum(_factor(both_ways[..., 0], expected, 1.0), 1)


def _smoothed(counts: np.ndarray) -> np.ndarray:
    """Spread counts to the next bins. The first, of being in two views at once, keeps to itself."""
    smoothed = counts.astype(float)
    smoothed[..., 2:] += _NEIGHBOURING_BINS * counts[..., 1:-1]
    smoothed[..., 1:-1] += _NEIGHBOURING_BINS * counts[..., 2:]
    return smoothed

"""Learning a site's looks and transits from its own recent tracks, with no labels.

Each track continued one of the people before it, or was a newcomer. Expectation-maximisation
shares it out among those, and fits both models to the shares. Every estimate starts from a prior,
which is all that there is on the first morning.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from fedprompt.identity.matching.appearance import (
    Looks,
    Strangers,
    mean_cosine,
    mixed,
    noise_of,
    similarity,
)
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.matching.transits import GAP_BINS, GAP_EDGES_S, Crowd, Transits

_ITERATIONS = 10

# The priors, each with how much evidence it is worth.
_SAME = (0.55, 0.75)
_SAME_SPREAD = 0.14
_SAME_WORTH = 10  # tracks
_STRANGERS_SPREAD = 0.17
_STRANGERS_WORTH = 8  # people
_TAIL = 1.07  # how much wider the strangers' upper tail is than their bulk
_TAIL_WORTH = 30  # people
_TRANSIT_WORTH = 0.7  # walks
_GAP_BETWEEN_TRACKS_S = 10.0

_LEAST_SAME_SPREAD = 0.08
_LEAST_STRANGERS_SPREAD = 0.05
_LEAST_SEPARATION = 1.5  # of the two means, in the strangers' spreads
_NEWEST_FOR_STRANGERS = 300  # tracks
_ONE_SIGMA = 84.1  # a percentile
_HOPELESS_BELOW = 0.7  # in the strangers' spreads; such choices get no share
_STRANGERS_IN_TAIL = 0.5  # for each track
_NEIGHBOURING_BINS = 0.5  # how much a walk counts for in the bins beside its own
_AT_ONCE_IF_OVERLAPPING = 0.2  # the least share of the walks between two such views
_MAX_VIEWS = 128  # that have transits of their own: the busiest


@dataclass(frozen=True)
class SiteModel:
    """All that has been learnt of a site."""

    looks: Looks
    transits: Transits


@dataclass(frozen=True, kw_only=True, eq=False)
class Choices:
    """Aligned arrays, with an entry for each track and each person whom it could have been."""

    track: np.ndarray
    last_track: np.ndarray  # of that person until then
    size: np.ndarray  # how many tracks they had
    similarity: np.ndarray  # the mean with those
    within: np.ndarray  # the share of those that the same camera saw
    gap_s: np.ndarray  # since the last of them

    def at(self, rows: np.ndarray) -> "Choices":
        return Choices(**{name: values[rows] for name, values in vars(self).items()})


def fit(
    tracks: Sequence[SightingRecord], vectors: np.ndarray, strangers: Strangers, people: int
) -> SiteModel:
    """The tracks are in order of their starts. `people` counts the whole gallery's."""
    busiest = Counter(track.view for track in tracks).most_common(_MAX_VIEWS)
    numbers = {view: number for number, (view, _) in enumerate(busiest)}
    vectors = vectors[[track.view in numbers for track in tracks]]
    tracks = [track for track in tracks if track.view in numbers]
    views = np.array([numbers[track.view] for track in tracks], int)
    who = np.array([track.person.number for track in tracks], int)
    cosines = vectors @ vectors.T

    newest = slice(-_NEWEST_FOR_STRANGERS, None)
    prior = _prior_looks(cosines[newest, newest], who[newest], views[newest], strangers)
    transits = Transits(
        crowd=Crowd(people=people, arrivals_per_s=_arrivals_per_s(tracks)),
        views=numbers,
        factors=np.ones((len(numbers), len(numbers), GAP_BINS)),
        usual_factors=np.ones((2, GAP_BINS)),
    )
    model = SiteModel(prior, transits)
    if len(tracks) < 2:
        return model
    choices = _choices(tracks, views, similarity(cosines, prior.strangers_cosine))
    fitting = _Fitting(choices, views, len(set(who)), model)
    for _ in range(_ITERATIONS):
        model = fitting.improve(model)
    return model


class _Fitting:
    """The steps of expectation-maximisation."""

    def __init__(self, choices: Choices, views: np.ndarray, people: int, prior: SiteModel) -> None:
        self._prior = prior.looks
        self._people = people
        self._tracks = len(views)
        self._all = choices
        self._crowd_odds = prior.transits.crowd.odds(choices.gap_s)
        gap_bins = GAP_EDGES_S.searchsorted(choices.gap_s)
        cell = (views[choices.last_track], views[choices.track], gap_bins)
        self._cells = np.ravel_multi_index(cell, prior.transits.factors.shape)
        hopeless = min(prior.looks.strangers) + _HOPELESS_BELOW * prior.looks.strangers_spread
        rows = np.flatnonzero(choices.similarity > hopeless)
        self._rows = rows[np.argsort(-choices.similarity[rows])]
        self._hopeful = choices.at(self._rows)
        self._noise = noise_of(self._hopeful.size, 1)

    def improve(self, model: SiteModel) -> SiteModel:
        hopeful = self._hopeful
        odds = self._crowd_odds * model.transits.factors.ravel()[self._cells]
        ratios = model.looks.log_ratio(hopeful.similarity, hopeful.within, self._noise)
        weights = odds[self._rows] * np.exp(np.minimum(ratios, 50))
        shares = weights / self._totals(hopeful, weights)
        return SiteModel(self._looks(shares), self._transits(model.transits, shares, odds))

    def _totals(self, choices: Choices, weights: np.ndarray) -> np.ndarray:
        """Of all choices of each one's track. A newcomer weighs 1."""
        return 1 + np.bincount(choices.track, weights, self._tracks)[choices.track]

    def _looks(self, shares: np.ndarray) -> Looks:
        prior, hopeful = self._prior, self._hopeful
        kinds = np.stack([1 - hopeful.within, hopeful.within])
        weighted = kinds * shares
        means = np.linalg.solve(
            weighted @ kinds.T + _SAME_WORTH * np.eye(2),
            weighted @ hopeful.similarity + _SAME_WORTH * np.array(prior.same),
        )
        spread = self._strangers_spread(shares)
        means = np.maximum(means, np.array(prior.strangers) + _LEAST_SEPARATION * spread)
        same = (float(means[0]), float(means[1]))
        errors = (hopeful.similarity - mixed(same, hopeful.within)) ** 2 / self._noise
        total = shares @ errors + _SAME_WORTH * prior.same_spread**2
        same_spread = max(np.sqrt(total / (shares.sum() + _SAME_WORTH)), _LEAST_SAME_SPREAD)
        return replace(prior, same=same, same_spread=float(same_spread), strangers_spread=spread)

    def _strangers_spread(self, shares: np.ndarray) -> float:
        """From their most alike. Taken for one person, those would drag the whole fit down."""
        prior = self._prior
        strangers_above = np.cumsum(1 - shares)
        wanted = _STRANGERS_IN_TAIL * self._tracks
        is_far_out = wanted < 0.05 * len(self._all.track)
        if not (is_far_out and strangers_above.max(initial=0) > wanted):
            return prior.strangers_spread
        level = self._hopeful.similarity[strangers_above.searchsorted(wanted)]
        sigmas = NormalDist().inv_cdf(1 - wanted / len(self._all.track))
        measured = (level - np.mean(prior.strangers)) / sigmas
        return _blend(measured, self._people, prior.strangers_spread, _TAIL_WORTH)

    def _transits(self, transits: Transits, shares: np.ndarray, odds: np.ndarray) -> Transits:
        """Walks seen over walks expected. Few fall back on what is usual for all pairs of views."""
        shape, size = transits.factors.shape, transits.factors.size
        chances = self._crowd_odds / self._totals(self._all, odds)
        seen = np.bincount(self._cells[self._rows], shares, size).reshape(shape)
        expected = np.bincount(self._cells, chances, size).reshape(shape)
        overall = _factor(seen.sum(), expected.sum(), 1.0, worth=2)
        apart = _apartness(seen)
        seen, expected = _smoothed(seen), _smoothed(expected)
        is_within = np.eye(len(seen), dtype=bool)
        usual = np.stack(
            [
                _factor(seen[kind].sum(0), expected[kind].sum(0), overall)
                for kind in (~is_within, is_within)
            ]
        )
        factors = _factor(seen, expected, usual[is_within.astype(int)])
        factors[..., 0] *= np.where(is_within, 1, apart)
        return replace(transits, factors=factors, usual_factors=usual)


def _prior_looks(
    cosines: np.ndarray, who: np.ndarray, views: np.ndarray, strangers: Strangers
) -> Looks:
    """The strangers are measured on the people as they stand. The rest is assumed."""
    are_two = who[:, None] != who
    others = max(len(set(who)) - 1, 0)
    level = _strangers_cosine(cosines[are_two], others, strangers)
    means, residuals = [], []
    for is_within in (False, True):
        pairs = are_two & ((views[:, None] == views) == is_within)
        values = similarity(cosines[pairs], level)
        evidence = len(set(who[pairs.any(1)])) - 1
        means.append(_blend(np.median(values), evidence, 0, _STRANGERS_WORTH) if len(values) else 0)
        residuals.append(values - means[-1])
    spread = max(_STRANGERS_SPREAD, _spread_of(strangers.drawn))
    if others:
        measured = np.percentile(np.concatenate(residuals), _ONE_SIGMA)
        spread = max(_blend(measured, others, spread, _STRANGERS_WORTH), _LEAST_STRANGERS_SPREAD)
    # A backbone that finds many strangers alike can vouch only for near copies.
    least_same = min(3 * spread, 1)
    return Looks(
        strangers_cosine=level,
        strangers=(means[0], means[1]),
        strangers_spread=_TAIL * spread,
        same=(max(_SAME[0], least_same), max(_SAME[1], least_same)),
        same_spread=_SAME_SPREAD,
    )


def _strangers_cosine(cosines: np.ndarray, others: int, strangers: Strangers) -> float:
    """A few people who look closer than expected may be one, so that is believed only slowly."""
    if strangers.is_measured or not others:
        return strangers.cosine
    measured = np.median(cosines)
    worth = _STRANGERS_WORTH if measured > strangers.cosine else 0.5
    return _blend(measured, others, strangers.cosine, worth)


def _spread_of(strangers: np.ndarray) -> float:
    cosines = (strangers @ strangers.T)[np.triu_indices(len(strangers), 1)]
    return float(np.percentile(similarity(cosines, mean_cosine(strangers)), _ONE_SIGMA))


def _arrivals_per_s(tracks: Sequence[SightingRecord]) -> float:
    """While the site is open: the longest gaps, such as nights, are cut short."""
    gaps = np.append(np.diff([track.start for track in tracks]), _GAP_BETWEEN_TRACKS_S)
    gap_s = max(np.minimum(gaps, np.percentile(gaps, 95)).mean(), 1e-3)
    people = len({track.person.number for track in tracks})
    return float(max(people, 1) / len(gaps) / gap_s)


def _blend(measured: float | np.floating, evidence: float, prior: float, worth: float) -> float:
    return float((measured * evidence + prior * worth) / (evidence + worth))


def _factor(
    seen: np.ndarray, expected: np.ndarray, prior: np.ndarray | float, worth: float = _TRANSIT_WORTH
) -> np.ndarray:
    """The mean of a rate under a gamma prior, so never 0."""
    return (seen + worth) / (expected + worth / prior)


def _apartness(walks: np.ndarray) -> np.ndarray:
    """Near 0 for two views that many have walked between, and none were in at once.

    A quiet site seldom has strangers in both either, so the factors alone would never learn it.
    """
    both_ways = walks + walks.transpose(1, 0, 2)
    expected = _AT_ONCE_IF_OVERLAPPING * both_ways.sum(-1)
    return np.minimum(_factor(both_ways[..., 0], expected, 1.0), 1)


def _smoothed(counts: np.ndarray) -> np.ndarray:
    """The first bin, of being in two views at once, keeps to itself."""
    smoothed = counts.astype(float)
    smoothed[..., 2:] += _NEIGHBOURING_BINS * counts[..., 1:-1]
    smoothed[..., 1:-1] += _NEIGHBOURING_BINS * counts[..., 2:]
    return smoothed


def _choices(
    tracks: Sequence[SightingRecord], views: np.ndarray, similarities: np.ndarray
) -> Choices:
    """Set each track against each person seen before it. `views` numbers the tracks' views."""
    starts = np.array([track.start for track in tracks])
    ends = np.array([track.end for track in tracks])
    people = np.array([track.person.number for track in tracks])
    recordings = np.array([track.recording or 0 for track in tracks])

    columns = np.argsort(people, kind="stable").astype(np.int16)
    first_columns = np.unique(people[columns], return_index=True)[1]
    is_earlier = columns < np.arange(len(tracks))[:, None]  # (tracks, tracks by person)
    is_within = is_earlier & (views[:, None] == views[columns])
    is_beside = is_within & (starts[:, None] <= ends[columns])
    is_beside &= recordings[:, None] == recordings[columns]

    def by_person(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, first_columns, axis=1, dtype=np.float32)

    sizes = by_person(is_earlier)
    track, person = np.nonzero((sizes > 0) & (by_person(is_beside) == 0))
    size = sizes[track, person]
    last_track = columns[first_columns[person] + size.astype(int) - 1]
    return Choices(
        track=track,
        last_track=last_track,
        size=size,
        similarity=by_person(similarities[:, columns] * is_earlier)[track, person] / size,
        within=by_person(is_within)[track, person] / size,
        gap_s=starts[track] - ends[last_track],
    )

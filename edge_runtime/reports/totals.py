"""Adding up counts, whether they come from sightings or from tallies."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from fedprompt.identity.counting.counts import Count, Kind, Presence


class Total:
    """How often one thing happened, and how long it took."""

    def __init__(self) -> None:
        self.lengths = Counter[float]()  # by seconds

    def add(self, count: Count) -> None:
        self.lengths[count.seconds] += count.times

    @property
    def times(self) -> int:
        return self.lengths.total()

    @property
    def seconds(self) -> float:
        return round(float(sum(seconds * times for seconds, times in self.lengths.items())), 1)

    @property
    def mean_s(self) -> float | None:
        timed = self.times - self.lengths[0]
        return round(self.seconds / timed, 1) if timed else None

    @property
    def median_s(self) -> float | None:
        """Like the mean, it leaves out sightings that were stored as an instant, with no length."""
        if not (lengths := sorted(filter(None, self.lengths))):
            return None
        ranks = np.cumsum([self.lengths[seconds] for seconds in lengths])
        low, high = np.searchsorted(ranks, [(ranks[-1] + 1) // 2, ranks[-1] // 2 + 1])
        return round((lengths[low] + lengths[high]) / 2, 1)


class Totals:
    """A total for each kind of count, at each place."""

    def __init__(self, counts: Iterable[Count]) -> None:
        self._totals = defaultdict[tuple[Kind, str, str], Total](Total)
        for own in counts:
            self._totals[own.kind, own.camera, own.name].add(own)

    def of(self, kind: Kind, camera: str = "", name: str = "") -> Total:
        return self._totals.get((kind, camera, name)) or Total()

    def places(self, *kinds: Kind) -> list[tuple[str, str]]:
        """The cameras and names that have any of these, in order."""
        return sorted({(camera, name) for kind, camera, name in self._totals if kind in kinds})


def count_people(presence: Iterable[Presence], since: float, until: float) -> tuple[int, int]:
    """How many were there, and how many of them had come before.

    Each person has exactly one visit whose next is beyond the period, so those are counted. A
    visit is met at its arrival, or at the period's start if it was already going on.
    """
    people = 0
    returning = 0
    for own in presence:
        if own.next_start >= until and (own.is_arrival or own.at <= since):
            people += own.visits
            returning += own.visits if own.is_return else 0
    return people, returning

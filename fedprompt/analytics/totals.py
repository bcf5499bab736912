"""Adding up counts, whether they come from sightings or from tallies."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from itertools import chain

import numpy as np

from fedprompt.analytics.counts import (
    Count,
    Kind,
    Presence,
    counts_of,
    counts_of_passages,
    peaks_of,
    presence_of,
)
from fedprompt.analytics.local_time import LocalTime
from fedprompt.analytics.period import Period
from fedprompt.analytics.visits import Visit
from fedprompt.protocol.tracks import Passage


@dataclass(frozen=True, kw_only=True)
class Records:
    """What a gallery holds of a period: people's visits, and tallies of those that have expired."""

    period: Period
    visits: Iterable[list[Visit]]  # of each person in turn
    unmatched: list[Passage]  # of tracks that had no person
    unsettled: int  # people who await review
    tallied_counts: list[Count]
    tallied_presence: list[Presence]
    tallied_peaks: dict[float, int]  # by hour
    last_tallied_hour: float | None
    # What is in force, and so is listed even if nobody came there. Shapes are by camera and name.
    cameras: list[str]
    zones: list[tuple[str, str]]
    lines: list[tuple[str, str]]


class Total:
    """How often one thing happened, and how long it took.

    The mean and the median leave out sightings that were stored as an instant, with no length.
    """

    def __init__(self) -> None:
        self.times = 0
        self._seconds = 0.0
        self._tenths = Counter[int]()  # of a second

    def add(self, count: Count) -> None:
        self.times += count.times
        if count.seconds:
            self._seconds += count.seconds * count.times
            self._tenths[round(count.seconds * 10)] += count.times

    @property
    def seconds(self) -> float:
        return round(self._seconds, 1)

    @property
    def mean_s(self) -> float | None:
        return round(self._seconds / self._tenths.total(), 1) if self._tenths else None

    @property
    def median_s(self) -> float | None:
        if not (lengths := sorted(self._tenths)):
            return None
        ranks = np.cumsum([self._tenths[own] for own in lengths])
        low, high = np.searchsorted(ranks, [(ranks[-1] + 1) // 2, ranks[-1] // 2 + 1])
        return round((lengths[low] + lengths[high]) / 20, 1)


class Totals:
    """A total for each kind of count at each place, and for each day's visits."""

    def __init__(self, local: LocalTime) -> None:
        self.visits_by_day = defaultdict[date, Total](Total)
        self._local = local
        self._totals = defaultdict[tuple[Kind, str, str], Total](Total)

    def add(self, counts: Iterable[Count]) -> None:
        for own in counts:
            self._totals[own.kind, own.camera, own.name].add(own)
            if own.kind == "visit":
                self.visits_by_day[self._local.day(own.at)].add(own)

    def of(self, kind: Kind, camera: str = "", name: str = "") -> Total:
        return self._totals.get((kind, camera, name)) or Total()

    def places(self, *kinds: Kind, also: Iterable[tuple[str, str]] = ()) -> list[tuple[str, str]]:
        """The cameras and names that have any of these, in order."""
        counted = {(camera, name) for kind, camera, name in self._totals if kind in kinds}
        return sorted(counted.union(also))


class Activity:
    """All that happened in a period, with nobody's identity."""

    def __init__(self, records: Records, local: LocalTime, *, staff: bool) -> None:
        self.period = period = records.period
        self.totals = totals = Totals(local)
        totals.add(records.tallied_counts)
        totals.add(count for own in records.unmatched for count in counts_of_passages([own]))
        presence: list[Presence] = []
        for visit in chain.from_iterable(records.visits):
            if staff or not visit.is_staff:
                totals.add(own for own in counts_of(visit) if period.since <= own.at < period.until)
                presence += presence_of(visit, local, period.since, period.until)
        self.peaks = peaks = peaks_of(presence, local)  # by hour
        for hour, peak in records.tallied_peaks.items():
            peaks[local.hour(hour)] = max(peak, peaks.get(local.hour(hour), 0))
        self.presence = presence + records.tallied_presence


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

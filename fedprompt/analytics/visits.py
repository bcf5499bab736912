"""Joining each person's sightings into visits. Only this device's cameras count."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import inf
from typing import NamedTuple

from fedprompt.analytics.local_time import LocalTime
from fedprompt.core.durations import parse_duration
from fedprompt.core.errors import FedPromptError
from fedprompt.protocol.tracks import Passage

DAY_S = 86_400.0
LONGEST_WALK_S = 600.0  # a longer gap is another visit


@dataclass(frozen=True)
class Rules:
    """Where hours and days begin, and how long someone is unseen before their visit is over."""

    local: LocalTime
    visit_gap_s: float


class Pass(NamedTuple):
    """A sighting, as far as counting needs it."""

    person: int
    start: float
    end: float
    camera: str
    key: int
    is_tallied: bool
    came_before: bool  # on a visit that has expired
    is_staff: bool
    is_scrap: bool


@dataclass(slots=True)
class Visit:
    """One person's passes, with no long gap between them."""

    passes: list[Pass]  # by their starts
    passages: list[Passage]
    start: float
    end: float
    is_return: bool = False
    next_start: float = inf  # of that person's next visit
    tallied_until: float | None = None  # the part up to here is already in the tallies

    @property
    def is_staff(self) -> bool:
        return self.passes[0].is_staff

    @property
    def is_scrap(self) -> bool:
        """Whether it is only scraps of tracks, which may show no visitor. Its passages count."""
        return all(own.is_scrap for own in self.passes)


def visits_of(
    passes: Iterable[Pass], passages: dict[int, list[Passage]], gap_s: float
) -> Iterator[list[Visit]]:
    """Give each person's visits in turn, the earliest first. Passages are by their passes' keys."""
    for _, theirs in groupby(sorted(passes), key=lambda own: own.person):
        yield _joined(theirs, passages, gap_s)


def parse_visit_gap(text: str) -> float:
    if (seconds := parse_duration(text)) > DAY_S:
        raise FedPromptError(f"The visit gap {text!r} is over a day. Give one such as 30min.")
    return seconds


def _joined(
    passes: Iterator[Pass], passages: dict[int, list[Passage]], gap_s: float
) -> list[Visit]:
    visits: list[Visit] = []
    for own in passes:
        if not visits or own.start - visits[-1].end > gap_s:
            visits.append(Visit([], [], own.start, own.end))
        visit = visits[-1]
        visit.passes.append(own)
        visit.passages += passages.get(own.key, ())
        if own.end > visit.end:
            visit.end = own.end
        if own.came_before:
            visit.is_return = True
        if own.is_tallied:
            visit.tallied_until = max(own.end, visit.tallied_until or 0)
    for earlier, later in pairwise(visit for visit in visits if not visit.is_scrap):
        earlier.next_start = later.start
        later.is_return = True
    return visits

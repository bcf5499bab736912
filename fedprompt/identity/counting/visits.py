"""Joining each person's sightings into visits. Only this device's cameras count."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from math import inf
from sys import intern
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fedprompt.identity.connection import AMONG, listed
from fedprompt.identity.counting.rules import DAY_S
from fedprompt.identity.database import Database

OWN_TRACK = "+device IS NULL AND +camera IS NOT NULL AND +start_at BETWEEN 0 AND 1e11"

_PEOPLE_A_PAGE = 500
# A track during which the clock was set forward must not fill years.
_PASSES = (
    f"SELECT person, start_at, min(end_at, start_at + {DAY_S}), camera, key, is_tallied, "
    "came_before, is_staff FROM sightings CROSS JOIN people ON person = number "
    f"WHERE person {AMONG} AND {OWN_TRACK}"
)
_PASSAGES = (
    "SELECT sighting, kind, camera, name, passages.start_at, "
    f"min(passages.end_at, passages.start_at + {DAY_S}) "
    f"FROM sightings CROSS JOIN passages ON sighting = key WHERE person {AMONG}"
)

PassageKind: TypeAlias = Literal["stay", "in", "out"]


class Passage(NamedTuple):
    """A track's stay in a zone, or its crossing of a line."""

    kind: PassageKind
    camera: str
    name: str
    start: float
    end: float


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


@dataclass(slots=True)
class Visit:
    """One person's passes, with no long gap between them."""

    passes: list[Pass]  # by their starts
    passages: list[Passage]
    start: float
    end: float
    is_return: bool
    next_start: float = inf  # of that person's next visit
    tallied_until: float | None = None  # the part up to here is already in the tallies

    @property
    def is_staff(self) -> bool:
        return self.passes[0].is_staff


class History:
    """All that some people did. It is read at once, and joined without the database's lock."""

    def __init__(self, database: Database, people: Collection[int]) -> None:
        numbers = sorted(people)
        self._pages = []
        for first in range(0, len(numbers), _PEOPLE_A_PAGE):
            page = listed(numbers[first : first + _PEOPLE_A_PAGE])
            self._pages.append([_packed(database.run(own, page)) for own in (_PASSES, _PASSAGES)])

    def visits(self, gap_s: float) -> Iterator[list[Visit]]:
        """Of each person in turn, the earliest first."""
        for pass_columns, passage_columns in self._pages:
            passages = defaultdict[int, list[Passage]](list)
            for row in _unpacked(passage_columns):
                passages[row[0]].append(Passage._make(row[1:]))
            passes = map(Pass._make, sorted(_unpacked(pass_columns)))
            for _, theirs in groupby(passes, key=lambda own: own.person):
                yield _joined(theirs, passages, gap_s)


def people_around(database: Database, since: float, until: float, gap_s: float) -> list[int]:
    """Those who may have been on a visit in that time."""
    return database.column(
        f"SELECT DISTINCT +person FROM sightings WHERE {OWN_TRACK} "
        "AND +end_at >= ? AND +start_at <= ?",
        *(since - gap_s, until + gap_s),
    )


def _packed(rows: list[tuple[Any, ...]]) -> list[np.ndarray]:
    """As columns, which take a fifth of the memory."""
    return [
        np.array(list(map(intern, own)), object) if isinstance(own[0], str) else np.array(own)
        for own in zip(*rows, strict=True)
    ]


def _unpacked(columns: list[np.ndarray]) -> Iterator[tuple[Any, ...]]:
    return zip(*(own.tolist() for own in columns), strict=True)


def _joined(
    passes: Iterator[Pass], passages: dict[int, list[Passage]], gap_s: float
) -> list[Visit]:
    visits: list[Visit] = []
    for own in passes:
        if not visits or own.start - visits[-1].end > gap_s:
            if visits:
                visits[-1].next_start = own.start
            visits.append(Visit([], [], own.start, own.end, is_return=bool(visits)))
        visit = visits[-1]
        visit.passes.append(own)
        visit.passages += passages.get(own.key, ())
        if own.end > visit.end:
            visit.end = own.end
        if own.came_before:
            visit.is_return = True
        if own.is_tallied:
            visit.tallied_until = max(own.end, visit.tallied_until or 0)
    return visits

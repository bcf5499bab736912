"""What counting reads and writes: people's passes, passages, and a site's rules."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from sys import intern
from typing import Any

import numpy as np

from fedprompt.analytics.local_time import LOCAL, LocalTime
from fedprompt.analytics.visits import (
    DAY_S,
    LONGEST_WALK_S,
    Pass,
    Rules,
    Visit,
    parse_visit_gap,
    visits_of,
)
from fedprompt.core.errors import FedPromptError
from fedprompt.core.reminders import Reminders
from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import Passage

OWN_TRACK = "+device IS NULL AND +camera IS NOT NULL AND +start_at BETWEEN 0 AND 1e11"

_PEOPLE_A_PAGE = 256  # by their numbers
# A track during which the clock was set forward must not fill years.
_PASSES = (
    f"SELECT person, start_at, min(end_at, start_at + {DAY_S}), camera, key, is_tallied, "
    "came_before, is_staff, is_scrap AND NOT is_confirmed "
    "FROM sightings CROSS JOIN people ON person = number "
    f"WHERE person {AMONG} AND {OWN_TRACK}"
)
_PASSAGES = (
    "SELECT sighting, kind, camera, name, passages.start_at, "
    f"min(passages.end_at, passages.start_at + {DAY_S}) "
    f"FROM sightings CROSS JOIN passages ON sighting = key WHERE person {AMONG}"
)
_UNMATCHED = "SELECT kind, camera, name, start_at, end_at FROM unmatched_passages"
_AROUND = (
    f"SELECT DISTINCT person FROM sightings WHERE person BETWEEN ? AND ? AND {OWN_TRACK} "
    "AND +end_at >= ? AND +start_at <= ?"
)

_reminders = Reminders(logging.getLogger(__name__))


class History:
    """All that some people did. It is read a page at a time, and joined without the lock."""

    def __init__(self, database: Database, people: Collection[int] = ()) -> None:
        self.unsettled: dict[int, int] = {}  # how many of each page's people await a review
        self._database = database
        self._pages: dict[int, list[list[np.ndarray]]] = {}
        by_page = defaultdict(list)
        for number in people:
            by_page[number // _PEOPLE_A_PAGE].append(number)
        for page, numbers in by_page.items():
            self._read(page, numbers)

    @classmethod
    def around(cls, database: Database, since: float, until: float, gap_s: float) -> "History":
        """Read those who may have been on a visit in that time. Hold `database.tallying`.

        Tracks are linked between the pages. Those of people who were regrouped meanwhile are read
        again at the end, so that each sighting counts once.
        """
        history = cls(database)

        def read(page: int) -> None:
            numbers = page * _PEOPLE_A_PAGE, (page + 1) * _PEOPLE_A_PAGE - 1
            with database.lock:
                history._read(
                    page, database.column(_AROUND, *numbers, since - gap_s, until + gap_s)
                )

        database.regrouped.clear()
        number = 0
        while number := database.one("SELECT min(number) FROM people WHERE number >= ?", number):
            read(page := number // _PEOPLE_A_PAGE)
            number = (page + 1) * _PEOPLE_A_PAGE
            time.sleep(0)  # a lock has no queue, so this thread could take it again at once
        with database.lock:
            for page in {number // _PEOPLE_A_PAGE for number in database.regrouped}:
                read(page)
        return history

    def visits(self, gap_s: float) -> Iterator[list[Visit]]:
        """Give each person's in turn, the earliest first."""
        for _, (pass_columns, passage_columns) in sorted(self._pages.items()):
            passages = defaultdict[int, list[Passage]](list)
            for row in _unpacked(passage_columns):
                passages[row[0]].append(Passage._make(row[1:]))
            yield from visits_of(map(Pass._make, _unpacked(pass_columns)), passages, gap_s)

    def _read(self, page: int, people: list[int]) -> None:
        database, among = self._database, listed(people)
        self._pages[page] = [_packed(database.run(own, among)) for own in (_PASSES, _PASSAGES)]
        query = f"SELECT count(*) FROM pending WHERE person {AMONG}"
        self.unsettled[page] = database.one(query, among)


def unmatched_between(database: Database, since: float, until: float) -> list[Passage]:
    rows = database.run(f"{_UNMATCHED} WHERE start_at >= ? AND start_at < ?", since, until)
    return list(map(Passage._make, rows))


def take_unmatched(database: Database, stored_before: float) -> list[Passage]:
    """Delete the expired passages of tracks that had no person, and return them."""
    rows = database.run(f"{_UNMATCHED} WHERE stored_at < ?", stored_before)
    database.run("DELETE FROM unmatched_passages WHERE stored_at < ?", stored_before)
    return list(map(Passage._make, rows))


def rules_of(
    database: Database, timezone: str | None = None, visit_gap: str | None = None
) -> Rules:
    """Give the stored rules, but for those that are given."""
    stored_gap_s = float(database.setting("visit_gap_s") or LONGEST_WALK_S)
    return Rules(
        LocalTime(timezone) if timezone else _stored_time(database),
        parse_visit_gap(visit_gap) if visit_gap else stored_gap_s,
    )


def store_rules(database: Database, timezone: str | None, visit_gap: str | None) -> None:
    """Store those that are not None."""
    if timezone is not None:
        database.set("timezone", timezone)
    if visit_gap is not None:
        database.set("visit_gap_s", parse_visit_gap(visit_gap))


def _stored_time(database: Database) -> LocalTime:
    """A zone that this machine does not know must not hold up retention."""
    try:
        return LocalTime(str(database.setting("timezone") or LOCAL))
    except FedPromptError as error:
        _reminders.warn("", f"{database.path}: {error} Going on in this machine's time.")
        return LocalTime()


def _packed(rows: list[tuple[Any, ...]]) -> list[np.ndarray]:
    """As columns, which take a fifth of the memory."""
    return [
        np.array(list(map(intern, own)), object) if isinstance(own[0], str) else np.array(own)
        for own in zip(*rows, strict=True)
    ]


def _unpacked(columns: list[np.ndarray]) -> Iterator[tuple[Any, ...]]:
    return zip(*(own.tolist() for own in columns), strict=True)

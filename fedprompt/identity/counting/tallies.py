"""Hourly counts that name nobody, and so may outlive retention.

A visit is tallied whole, in the transaction that deletes the first of its sightings. The others
are marked, so that each thing is counted either from sightings or from tallies, and never twice.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import ceil, copysign, inf, log, log1p

from fedprompt.identity.connection import AMONG, listed
from fedprompt.identity.counting.counts import (
    Count,
    Presence,
    counts_of,
    counts_of_passages,
    peaks_of,
    presence_of,
)
from fedprompt.identity.counting.local_time import LocalTime
from fedprompt.identity.counting.passages import take_unmatched
from fedprompt.identity.counting.rules import Rules, rules_of
from fedprompt.identity.counting.visits import OWN_TRACK, History, Visit, people_around
from fedprompt.identity.database import Database

MAX_HOURS = 20_000  # in which anyone came. Counted, not dated, so that no clock can erase them.

_TABLES = ("tallied_counts", "tallied_presence", "tallied_peaks")
_BIN_RATIO = 1.1  # lengths of time this close share a row, which keeps their sum
_NEVER = -1  # in place of the next visit's hour
_ADD = (
    "ON CONFLICT DO UPDATE SET count = count + excluded.count, seconds = seconds + excluded.seconds"
)
_WITHIN = "hour >= ? AND hour < ? AND is_staff <= ?"


def tally_expiring(database: Database, stored_before: float) -> None:
    """Call it in the transaction that deletes those sightings, before it does."""
    rules = rules_of(database)
    for own in take_unmatched(database, stored_before):
        _add_counts(database, counts_of_passages([own]), rules.local)
    query = f"SELECT key, person FROM sightings WHERE stored_at < ? AND {OWN_TRACK}"
    if not (expiring := dict(database.run(query, stored_before))):
        return
    due: list[Visit] = []
    later: list[Visit] = []
    for visits in History(database, set(expiring.values())).visits(rules.visit_gap_s):
        # Earlier visits go along, as recordings may have been stored in any order.
        while not any(own.key in expiring for own in visits[-1].passes):
            later.append(visits.pop())
        due += visits
    _raise_peaks(database, due, rules)
    for visit in due:
        _add_counts(database, counts_of(visit), rules.local, is_staff=visit.is_staff)
        _add_presence(database, visit, rules.local)
    database.run(f"UPDATE sightings SET is_tallied = 1 WHERE key {AMONG}", _keys(due))
    database.run(f"DELETE FROM passages WHERE sighting {AMONG}", _keys(due))
    database.run(
        f"UPDATE sightings SET came_before = 1 WHERE key {AMONG} AND NOT came_before", _keys(later)
    )
    _drop_oldest(database)


def last_tallied_hour(database: Database, since: float, until: float) -> float | None:
    query = "SELECT max(hour) FROM {} WHERE hour >= ? AND hour < ?"
    hours = (database.one(query.format(table), since, until) for table in _TABLES)
    return max((hour for hour in hours if hour is not None), default=None)


def _add_counts(
    database: Database, counts: Iterable[Count], local: LocalTime, *, is_staff: bool = False
) -> None:
    for own in counts:
        size = int(copysign(ceil(log1p(abs(own.seconds)) / log(_BIN_RATIO)), own.seconds))
        database.run(
            f"INSERT INTO tallied_counts VALUES (?, ?, ?, ?, ?, ?, 1, ?) {_ADD}",
            *(local.hour(own.at), is_staff, own.kind, own.camera, own.name, size, own.seconds),
        )


class Tallies:
    """Those of the hours that begin in a period. They are read at once."""

    def __init__(self, database: Database, since: float, until: float, *, staff: bool) -> None:
        self._counts = database.run(
            "SELECT min(hour), kind, camera, name, sum(seconds) / sum(count), sum(count) "
            f"FROM tallied_counts WHERE {_WITHIN} "
            "GROUP BY kind, camera, name, bin, CASE kind WHEN 'visit' THEN hour END",
            *(since, until, staff),
        )
        self._presence = database.run(
            "SELECT hour, seconds, count, is_arrival, is_return, next_hour "
            f"FROM tallied_presence WHERE {_WITHIN}",
            *(since, until, staff),
        )
        self.peaks: dict[float, int] = dict(
            database.run(
                f"SELECT hour, {'with_staff' if staff else 'without_staff'} FROM tallied_peaks "
                "WHERE hour >= ? AND hour < ?",
                *(since, until),
            )
        )

    def counts(self) -> list[Count]:
        """Only visits keep their hours."""
        return list(map(Count._make, self._counts))

    def presence(self) -> list[Presence]:
        return [
            Presence._make((*row, inf if next_hour == _NEVER else next_hour))
            for *row, next_hour in self._presence
        ]


def _add_presence(database: Database, visit: Visit, local: LocalTime) -> None:
    # With the hour of the next visit, each person can be counted once in any period.
    next_hour = local.hour(visit.next_start) if visit.next_start < inf else _NEVER
    for own in presence_of(visit, local):
        database.run(
            f"INSERT INTO tallied_presence VALUES (?, ?, ?, ?, ?, ?, ?) {_ADD}",
            *(local.hour(own.at), visit.is_staff, own.is_arrival, own.is_return, next_hour),
            *(own.visits, own.seconds),
        )


def _raise_peaks(database: Database, due: Sequence[Visit], rules: Rules) -> None:
    """Peaks do not add up, so they are taken while everyone else who was there is still known."""
    since = min(visit.start for visit in due)
    until = max(visit.end for visit in due) + 1
    history = History(database, people_around(database, since, until, rules.visit_gap_s))
    everyone: list[Presence] = []
    visitors: list[Presence] = []
    for visits in history.visits(rules.visit_gap_s):
        for visit in visits:
            parts = list(presence_of(replace(visit, tallied_until=None), rules.local, since, until))
            everyone += parts
            visitors += [] if visit.is_staff else parts
    with_staff = peaks_of(everyone, rules.local)
    without_staff = peaks_of(visitors, rules.local)
    # Other hours are left to the sightings, which may still be corrected or forgotten.
    hours = {rules.local.hour(own.at) for visit in due for own in presence_of(visit, rules.local)}
    for hour in hours:
        database.run(
            "INSERT INTO tallied_peaks VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET "
            "with_staff = max(with_staff, excluded.with_staff), "
            "without_staff = max(without_staff, excluded.without_staff)",
            *(hour, with_staff.get(hour, 0), without_staff.get(hour, 0)),
        )


def _drop_oldest(database: Database) -> None:
    query = "SELECT hour FROM tallied_peaks ORDER BY hour DESC LIMIT 1 OFFSET ?"
    if (hour := database.one(query, MAX_HOURS)) is not None:
        for table in _TABLES:
            database.run(f"DELETE FROM {table} WHERE hour <= ?", hour)


def _keys(visits: Iterable[Visit]) -> str:
    return listed(own.key for visit in visits for own in visit.passes)

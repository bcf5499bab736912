"""Hourly counts that name nobody, and so may outlive retention.

A visit is tallied whole, in the transaction that deletes the first of its sightings. The others
are marked, so that each thing is counted either from sightings or from tallies, and never twice.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import ceil, copysign, inf, log, log1p

from fedprompt.analytics.counts import (
    Count,
    Presence,
    counts_of,
    counts_of_passages,
    peaks_of,
    presence_of,
)
from fedprompt.analytics.local_time import LocalTime
from fedprompt.analytics.period import Period
from fedprompt.analytics.totals import Records
from fedprompt.analytics.visits import Rules, Visit
from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.directory import noted_cameras, noted_shapes
from fedprompt.identity.store.history import (
    OWN_TRACK,
    History,
    rules_of,
    take_unmatched,
    unmatched_between,
)

MAX_HOURS = 20_000  # in which anyone came. Counted, not dated, so that no clock can erase them.

_TABLES = ("tallied_counts", "tallied_presence", "tallied_peaks")
_BIN_RATIO = 1.1  # lengths of time this close share a row, which keeps their sum
_NEVER = -1  # in place of the next visit's hour
_ADD = (
    "ON CONFLICT DO UPDATE SET count = count + excluded.count, seconds = seconds + excluded.seconds"
)
_WITHIN = "hour >= ? AND hour < ? AND is_staff <= ?"


def tally_expiring(database: Database, stored_before: float) -> None:
    """Tally the visits of expiring sightings, first thing in the transaction that deletes them."""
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
        count = len(visits)
        while not any(own.key in expiring for own in visits[count - 1].passes):
            count -= 1
        due += visits[:count]
        if not all(visit.is_scrap for visit in visits[:count]):
            later += visits[count:]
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


def read_records(database: Database, asked: Period, rules: Rules, *, staff: bool) -> Records:
    """Read what a period holds, from sightings and tallies alike, a page at a time."""
    with database.tallying:  # or what expires meanwhile would be counted twice, or never
        period = _widened(database, asked, rules.local)
        span = period.since, period.until
        history = History.around(database, *span, rules.visit_gap_s)
        counts = database.run(  # only visits keep their hours
            "SELECT min(hour), kind, camera, name, sum(seconds) / sum(count), sum(count) "
            f"FROM tallied_counts WHERE {_WITHIN} "
            "GROUP BY kind, camera, name, bin, CASE kind WHEN 'visit' THEN hour END",
            *(*span, staff),
        )
        presence = database.run(
            "SELECT hour, seconds, count, is_arrival, is_return, next_hour "
            f"FROM tallied_presence WHERE {_WITHIN}",
            *(*span, staff),
        )
        peaks = database.run(
            f"SELECT hour, {'with_staff' if staff else 'without_staff'} FROM tallied_peaks "
            "WHERE hour >= ? AND hour < ?",
            *span,
        )
        return Records(
            period=period,
            visits=history.visits(rules.visit_gap_s),
            unmatched=unmatched_between(database, *span),
            unsettled=sum(history.unsettled.values()),
            tallied_counts=list(map(Count._make, counts)),
            tallied_presence=[
                Presence._make((*row, inf if next_hour == _NEVER else next_hour))
                for *row, next_hour in presence
            ],
            tallied_peaks=dict(peaks),
            last_tallied_hour=_last_tallied_hour(database, *span),
            cameras=noted_cameras(database),
            zones=noted_shapes(database, "zones"),
            lines=noted_shapes(database, "lines"),
        )


def _widened(database: Database, period: Period, local: LocalTime) -> Period:
    """A tallied hour cannot be divided, so an end that falls within one takes it in whole."""

    def around(moment: float) -> tuple[float, float]:
        if abs(moment) < inf and (hour := local.hour(moment)) < moment:
            whole = hour, local.next_hour(hour)
            if _last_tallied_hour(database, *whole) is not None:
                return whole
        return moment, moment

    return Period(around(period.since)[0], around(period.until)[1])


def _people_around(database: Database, since: float, until: float, gap_s: float) -> list[int]:
    """Those who may have been on a visit in that time."""
    return database.column(
        f"SELECT DISTINCT +person FROM sightings WHERE {OWN_TRACK} "
        "AND +end_at >= ? AND +start_at <= ?",
        *(since - gap_s, until + gap_s),
    )


def _last_tallied_hour(database: Database, since: float, until: float) -> float | None:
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
    history = History(database, _people_around(database, since, until, rules.visit_gap_s))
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

"""Reading what a period holds from a gallery's file, from sightings and tallies alike."""

from dataclasses import dataclass
from math import inf

from fedprompt.edge_runtime.reports.period import Period
from fedprompt.edge_runtime.reports.totals import Totals
from fedprompt.identity.counting.counts import (
    Presence,
    counts_of,
    counts_of_passages,
    peaks_of,
    presence_of,
)
from fedprompt.identity.counting.local_time import LocalTime
from fedprompt.identity.counting.passages import unmatched_between
from fedprompt.identity.counting.rules import Rules
from fedprompt.identity.counting.tallies import Tallies, last_tallied_hour
from fedprompt.identity.counting.visits import History, people_around
from fedprompt.identity.database import Database


@dataclass(frozen=True, kw_only=True)
class Activity:
    """All that happened in a period, with nobody's identity."""

    period: Period
    totals: Totals
    presence: list[Presence]
    peaks: dict[float, int]  # by hour
    tallied_until: float | None
    unsettled: int  # people who await review


def read_activity(database: Database, asked: Period, rules: Rules, *, staff: bool) -> Activity:
    local = rules.local
    with database.transaction():  # or what expires meanwhile would be counted twice, or never
        period = _widened(database, asked, local)
        since, until = period.since, period.until
        people = people_around(database, since, until, rules.visit_gap_s)
        history = History(database, people)
        unmatched = unmatched_between(database, since, until)
        tallies = Tallies(database, since, until, staff=staff)
        last_hour = last_tallied_hour(database, since, until)
        waiting = set(database.column("SELECT person FROM pending"))
    totals = Totals(local)
    totals.add(tallies.counts())
    totals.add(count for own in unmatched for count in counts_of_passages([own]))
    presence: list[Presence] = []
    for visits in history.visits(rules.visit_gap_s):
        for visit in visits:
            if staff or not visit.is_staff:
                totals.add(own for own in counts_of(visit) if since <= own.at < until)
                presence += presence_of(visit, local, since, until)
    peaks = peaks_of(presence, local)
    for hour, peak in tallies.peaks.items():
        peaks[local.hour(hour)] = max(peak, peaks.get(local.hour(hour), 0))
    return Activity(
        period=period,
        totals=totals,
        presence=presence + tallies.presence(),
        peaks=peaks,
        tallied_until=None if last_hour is None else local.next_hour(local.hour(last_hour)),
        unsettled=len(waiting.intersection(people)),
    )


def _widened(database: Database, period: Period, local: LocalTime) -> Period:
    """A tallied hour cannot be divided, so an end that falls within one takes it in whole."""

    def around(moment: float) -> tuple[float, float]:
        if abs(moment) < inf and (hour := local.hour(moment)) < moment:
            whole = hour, local.next_hour(hour)
            if last_tallied_hour(database, *whole) is not None:
                return whole
        return moment, moment

    return Period(around(period.since)[0], around(period.until)[1])

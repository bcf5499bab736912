"""From a gallery's records to a report."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import date
from math import inf
from typing import Any

from fedprompt.analytics.counts import Presence
from fedprompt.analytics.local_time import LocalTime
from fedprompt.analytics.totals import Activity, Records, Totals, count_people
from fedprompt.analytics.types import (
    CameraDwell,
    Crossings,
    Day,
    Hour,
    Report,
    Route,
    ZoneDwell,
)
from fedprompt.analytics.visits import Rules


def build_report(
    records: Records, rules: Rules, away: Mapping[str, float], *, staff: bool
) -> Report:
    """Count the records. `away` says when each device that is out of reach was last heard."""
    local = rules.local
    activity = Activity(records, local, staff=staff)
    last_hour = records.last_tallied_hour
    tallied_until = None if last_hour is None else local.next_hour(local.hour(last_hour))
    period = activity.period
    totals = activity.totals
    visits = totals.of("visit")
    people, returning = count_people(activity.presence, period.since, period.until)
    calendar = _Calendar(activity, local)
    is_empty = not (people or totals.places("stay", "in", "out"))
    return Report(
        since=_shown(period.since, local),
        until=_shown(period.until, local),
        timezone=local.name,
        staff=staff,
        visit_gap_s=rules.visit_gap_s,
        tallied_until=_shown(tallied_until, local),
        unsettled=records.unsettled,
        people=people,
        visits=visits.times,
        returning=returning,
        median_dwell_s=visits.median_s,
        mean_dwell_s=visits.mean_s,
        days=list(calendar.days()),
        hours=list(calendar.hours()),
        cameras=list(_cameras(totals, records)),
        zones=list(_zones(totals, records)),
        lines=list(_lines(totals, records)),
        routes=sorted(_routes(totals), key=lambda route: -route.walks),
        is_empty=is_empty,
        notes=(
            *_missing(away, period.until, local),
            *_notes(records, local, tallied_until, is_empty=is_empty),
        ),
    )


def _missing(away: Mapping[str, float], until: float, local: LocalTime) -> Iterator[str]:
    for device, heard_at in away.items():
        if heard_at < until:
            yield (
                f"The device {device} was last heard at {local.clock(heard_at):%Y-%m-%d %H:%M}. "
                "Whoever it has seen since is missing from these counts until it is back."
            )


def _notes(
    records: Records, local: LocalTime, tallied_until: float | None, *, is_empty: bool
) -> Iterator[str]:
    if is_empty:
        yield "Nobody was seen in this period. Recordings count at the time when they were filmed."
    if tallied_until is not None:
        yield (
            f"Until {local.clock(tallied_until):%Y-%m-%d %H:%M}, hourly counts stand in for "
            "expired sightings. Someone who came back after theirs had expired counts as new."
        )
    if records.unsettled:
        yield f"{records.unsettled:,} of the ids are yet to be reviewed, so counts may change."


class _Calendar:
    """A period's presence and visits, sorted into the site's days and hours."""

    def __init__(self, activity: Activity, local: LocalTime) -> None:
        self._activity = activity
        self._local = local
        self._by_hour = defaultdict[float, list[Presence]](list)
        for own in activity.presence:
            self._by_hour[local.hour(own.at)].append(own)
        self._by_day = defaultdict[date, list[Presence]](list)
        for hour in sorted(self._by_hour):
            self._by_day[local.day(hour)] += self._by_hour[hour]

    def days(self) -> Iterator[Day]:
        visits = self._activity.totals.visits_by_day
        for day, presence in self._by_day.items():
            since, until = self._span_of(day)
            people, returning = count_people(presence, since, until)
            whole = self._local.midnight(day), self._local.midnight(day, 1)
            yield Day(
                date=day.isoformat(),
                people=people,
                visits=visits[day].times,
                returning=returning,
                median_dwell_s=visits[day].median_s,
                is_partial=(since, min(until, time.time())) != whole,
            )

    def hours(self) -> Iterator[Hour]:
        """Empty ones too, but not those that are yet to come."""
        local = self._local
        latest = max([time.time(), *self._by_hour])
        for day in self._by_day:
            since, until = self._span_of(day)
            hour = local.hour(since)
            while hour < until and hour <= latest:
                end = local.next_hour(hour)
                yield self._hour(hour, min(end, until) - max(hour, since))
                hour = end

    def _hour(self, hour: float, length_s: float) -> Hour:
        presence = self._by_hour.get(hour, [])
        return Hour(
            start=self._local.clock(hour).isoformat(),
            visits=sum(own.visits for own in presence if own.is_arrival),
            present=sum(own.visits for own in presence),
            mean_occupancy=round(sum(own.seconds for own in presence) / length_s, 3),
            peak_occupancy=self._activity.peaks.get(hour, 0),
        )

    def _span_of(self, day: date) -> tuple[float, float]:
        period = self._activity.period
        since = max(self._local.midnight(day), period.since)
        return since, min(self._local.midnight(day, 1), period.until)


def _cameras(totals: Totals, records: Records) -> Iterator[CameraDwell]:
    in_force = [(camera, "") for camera in records.cameras]
    for camera, zone in totals.places("stay", "began", "ended", also=in_force):
        if not zone:
            yield CameraDwell(
                **_dwell(totals, camera, zone),
                first_seen=totals.of("began", camera).times,
                last_seen=totals.of("ended", camera).times,
            )


def _zones(totals: Totals, records: Records) -> Iterator[ZoneDwell]:
    for camera, zone in totals.places("stay", also=records.zones):
        if zone:
            yield ZoneDwell(**_dwell(totals, camera, zone), zone=zone)


def _dwell(totals: Totals, camera: str, zone: str) -> dict[str, Any]:
    stays = totals.of("stay", camera, zone)
    return {
        "camera": camera,
        "visits": totals.of("reached", camera, zone).times,
        "stays": stays.times,
        "median_dwell_s": stays.median_s,
        "mean_dwell_s": stays.mean_s,
        "total_dwell_s": stays.seconds,
    }


def _lines(totals: Totals, records: Records) -> Iterator[Crossings]:
    for camera, line in totals.places("in", "out", also=records.lines):
        yield Crossings(
            camera=camera,
            line=line,
            crossed_in=totals.of("in", camera, line).times,
            crossed_out=totals.of("out", camera, line).times,
        )


def _routes(totals: Totals) -> Iterator[Route]:
    for source, target in totals.places("route"):
        walks = totals.of("route", source, target)
        yield Route(source=source, target=target, walks=walks.times, median_walk_s=walks.median_s)


def _shown(moment: float | None, local: LocalTime) -> str | None:
    if moment is None or abs(moment) == inf:
        return None
    return local.clock(moment).isoformat(timespec="seconds")

"""A chain's report: several sites' counts, added up. It is made of their reports alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from fedprompt.analytics.types import Day, Hour, Report
from fedprompt.core.errors import FedPromptError

# An hour that has been tallied is taken whole, so one period may come out differently at two sites.
_SAME_TALLIED_END = timedelta(hours=1)
_SAME_END = timedelta(minutes=10)  # as `now` is another moment at each site that is asked


@dataclass(frozen=True, kw_only=True)
class Counts:
    """What can be added up. Someone who came to two sites is a person at each."""

    people: int
    visits: int
    returning: int  # to the same site


@dataclass(frozen=True, kw_only=True)
class SiteCounts(Counts):
    """One site's share."""

    site: str
    timezone: str
    median_dwell_s: float | None
    mean_dwell_s: float | None
    crossed_in: int  # at all of its lines
    crossed_out: int


@dataclass(frozen=True, kw_only=True)
class ChainDay(Counts):
    """One date, by each site's own calendar."""

    date: str
    is_partial: bool  # at any site


@dataclass(frozen=True, kw_only=True)
class ChainHour:
    """One hour, by each site's own clocks."""

    date: str
    hour: int
    visits: int
    present: int


@dataclass(frozen=True, kw_only=True)
class ChainReport(Counts):
    """One period at several sites. Medians and peaks do not add up, so it has none of its own."""

    format_version: int = 1
    since: str | None  # as at the first site
    until: str | None
    staff: bool
    mean_dwell_s: float | None
    crossed_in: int
    crossed_out: int
    sites: list[SiteCounts]
    days: list[ChainDay]
    hours: list[ChainHour]  # in which anyone was present
    notes: list[str]


def add_up(reports: Mapping[str, Report]) -> ChainReport:
    """Join reports by their sites' names. They must be of one period, and agree about staff."""
    first_name, first = next(iter(reports.items()))
    for name, report in reports.items():
        _check_alike(first_name, first, name, report)
    sites = [_share_of(name, report) for name, report in reports.items()]
    timed_visits = sum(own.visits for own in sites if own.mean_dwell_s)
    total_s = sum(own.visits * (own.mean_dwell_s or 0) for own in sites)
    return ChainReport(
        since=first.since,
        until=first.until,
        staff=first.staff,
        people=sum(own.people for own in sites),
        visits=sum(own.visits for own in sites),
        returning=sum(own.returning for own in sites),
        mean_dwell_s=round(total_s / timed_visits, 1) if timed_visits else None,
        crossed_in=sum(own.crossed_in for own in sites),
        crossed_out=sum(own.crossed_out for own in sites),
        sites=sites,
        days=list(_days(reports)),
        hours=list(_hours(reports)),
        notes=[f"{name}: {note}" for name, report in reports.items() for note in report.notes],
    )


def _check_alike(first_name: str, first: Report, name: str, other: Report) -> None:
    if first.staff != other.staff:
        raise FedPromptError(
            f"Staff are left out at only one of {first_name} and {name}. "
            "Make every report with --no-staff, or none."
        )
    slack = _SAME_TALLIED_END if first.tallied_until or other.tallied_until else _SAME_END
    ends = (first.since, other.since), (first.until, other.until)
    if not all(_is_same_end(ours, theirs, slack) for ours, theirs in ends):
        raise FedPromptError(
            f"{first_name} is counted {_span(first)}, but {name} {_span(other)}. "
            "Make every report with the same --since and --until."
        )


def _is_same_end(first: str | None, second: str | None, slack: timedelta) -> bool:
    """Whether they are one moment, or else one time on the clocks of two zones."""
    if first is None or second is None:
        return first == second
    ours, theirs = datetime.fromisoformat(first), datetime.fromisoformat(second)
    on_clocks = ours.replace(tzinfo=None) - theirs.replace(tzinfo=None)
    return min(abs(ours - theirs), abs(on_clocks)) <= slack


def _span(report: Report) -> str:
    return f"from {report.since or 'the beginning'} until {report.until or 'the end'}"


def _share_of(name: str, report: Report) -> SiteCounts:
    return SiteCounts(
        site=name,
        timezone=report.timezone,
        people=report.people,
        visits=report.visits,
        returning=report.returning,
        median_dwell_s=report.median_dwell_s,
        mean_dwell_s=report.mean_dwell_s,
        crossed_in=sum(line.crossed_in for line in report.lines),
        crossed_out=sum(line.crossed_out for line in report.lines),
    )


def _days(reports: Mapping[str, Report]) -> Iterator[ChainDay]:
    by_date = defaultdict[str, list[Day]](list)
    for report in reports.values():
        for day in report.days:
            by_date[day.date].append(day)
    for date, days in sorted(by_date.items()):
        yield ChainDay(
            date=date,
            people=sum(day.people for day in days),
            visits=sum(day.visits for day in days),
            returning=sum(day.returning for day in days),
            is_partial=any(day.is_partial for day in days),
        )


def _hours(reports: Mapping[str, Report]) -> Iterator[ChainHour]:
    by_clock = defaultdict[tuple[str, int], list[Hour]](list)
    for report in reports.values():
        for own in report.hours:
            if own.present:
                start = datetime.fromisoformat(own.start)
                by_clock[start.date().isoformat(), start.hour].append(own)
    for (date, hour), hours in sorted(by_clock.items()):
        yield ChainHour(
            date=date,
            hour=hour,
            visits=sum(own.visits for own in hours),
            present=sum(own.present for own in hours),
        )

"""A report for a terminal, or the body of a mail."""

from collections.abc import Iterable, Iterator

from fedprompt.analytics.chain import ChainDay, ChainReport, Counts, SiteCounts
from fedprompt.analytics.types import Day, Dwell, Report
from fedprompt.core.tables import aligned

_COUNTS = ["people", "visits", "returning"]
_DWELL = ["visits", "stays", "median", "mean", "total"]
_MOST_DAYS_BY_HOUR = 7


def report_as_text(report: Report) -> str:
    heading = _heading(report, f"in {report.timezone}")
    return "\n\n".join([heading, *filter(None, _tables(report)), *_notes(report)])


def chain_as_text(chain: ChainReport) -> str:
    def row(name: str, own: ChainReport | SiteCounts) -> list[object]:
        return [name, *_counts(own), _length(own.mean_dwell_s), own.crossed_in, own.crossed_out]

    sites = [*(row(own.site, own) for own in chain.sites), row("all", chain)]
    days = [[_day(day), *_counts(day)] for day in chain.days]
    parts = [
        _heading(chain, f"at {len(chain.sites)} sites, each by its own clocks"),
        _table(["site", *_COUNTS, "mean visit", "crossed in", "crossed out"], sites),
        _table(["day", *_COUNTS], days if len(days) > 1 else []),
        "Sites share no ids, so someone who came to two is a person at each.",
        *chain.notes,
    ]
    return "\n\n".join(filter(None, parts))


def _heading(report: Report | ChainReport, place: str) -> str:
    since = _time(report.since) if report.since else "the beginning"
    until = f" until {_time(report.until)}" if report.until else ""
    staff = "" if report.staff else ", without staff"
    return f"From {since}{until}, {place}{staff}"


def _tables(report: Report) -> Iterator[str]:
    totals = [*_COUNTS, "median visit"]
    yield _table(totals, [_totals(report)])
    if len(report.days) > 1:
        yield _table(["day", *totals], ([_day(day), *_totals(day)] for day in report.days))
    if len(report.days) <= _MOST_DAYS_BY_HOUR:
        yield _table(
            ["hour", "arrived", "present", "on average", "at most"],
            (
                [_time(h.start), h.visits, h.present, f"{h.mean_occupancy:.2f}", h.peak_occupancy]
                for h in report.hours
                if h.present
            ),
        )
    yield _table(
        ["camera", *_DWELL, "first seen", "last seen"],
        ([own.camera, *_dwell(own), own.first_seen, own.last_seen] for own in report.cameras),
    )
    yield _table(
        ["camera", "zone", *_DWELL], ([own.camera, own.zone, *_dwell(own)] for own in report.zones)
    )
    yield _table(
        ["camera", "line", "in", "out"],
        ([own.camera, own.line, own.crossed_in, own.crossed_out] for own in report.lines),
    )
    yield _table(
        ["from", "to", "walks", "median"],
        ([own.source, own.target, own.walks, _walk(own.median_walk_s)] for own in report.routes),
    )


def _table(headings: list[str], rows: Iterable[list[object]]) -> str:
    """Empty if there are no rows."""
    cells = [list(map(str, row)) for row in rows]
    return aligned([headings, *cells]) if cells else ""


def _totals(own: Report | Day) -> list[object]:
    return [*_counts(own), _length(own.median_dwell_s)]


def _counts(own: Report | Day | Counts) -> list[object]:
    return [own.people, own.visits, own.returning]


def _notes(report: Report) -> Iterator[str]:
    yield from report.notes
    if len(report.days) > _MOST_DAYS_BY_HOUR:
        yield "For occupancy by hour, give a shorter period, --json or --csv."


def _day(day: Day | ChainDay) -> str:
    return f"{day.date}, in part" if day.is_partial else day.date


def _dwell(own: Dwell) -> list[object]:
    lengths = own.median_dwell_s, own.mean_dwell_s, own.total_dwell_s
    return [own.visits, own.stays, *map(_length, lengths)]


def _time(iso: str) -> str:
    seconds = "" if iso[16:19] == ":00" else iso[16:19]
    return f"{iso[:10]} {iso[11:16]}{seconds} {iso[19:]}"


def _walk(seconds: float | None) -> str:
    """The time between two cameras, which is negative where their views overlap."""
    return "overlap" if seconds is not None and seconds < 0 else _length(seconds)


def _length(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"

"""A report as one CSV table. The column `table` says what each row is."""

import re
from dataclasses import asdict
from datetime import datetime, timedelta

from fedprompt.analytics.chain import ChainReport
from fedprompt.analytics.types import Report
from fedprompt.core.tables import as_csv

_TABLES = ("sites", "days", "hours", "cameras", "zones", "lines", "routes")
_NAMES = ("camera", "zone", "line", "source", "target")
_COLUMNS = (
    *("table", "since", "until", "date", "hour", "start", *_NAMES),
    *("people", "visits", "returning", "stays", "median_dwell_s", "mean_dwell_s", "total_dwell_s"),
    *("present", "mean_occupancy", "peak_occupancy", "first_seen", "last_seen"),
    *("crossed_in", "crossed_out", "walks", "median_walk_s"),
    *("staff", "timezone", "is_partial", "notes"),
)
_CHAIN_COLUMNS = (
    *("table", "since", "until", "site", "date", "hour", "people", "visits", "returning"),
    *("present", "median_dwell_s", "mean_dwell_s", "crossed_in", "crossed_out"),
    *("staff", "timezone", "is_partial", "notes"),
)
_MONTH = (
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?"
)
# What a spreadsheet would turn into a number, a date, a time or a truth value.
_CONVERTED = re.compile(rf"true|false|(?=.*\d)([-+\d\s.,:/%$€£()e]|[ap]m|{_MONTH})+", re.I)
_UNCHANGED = re.compile(r"[1-9]\d{0,8}")
# Where semicolons divide cells, what follows one begins a cell.
_FORMULA_WITHIN = re.compile(r';(?=[\s"]*[-=+@])')


def report_as_csv(report: Report | ChainReport) -> bytes:
    """Every row says whether staff are counted, as a filter may hide all the others."""
    whole = asdict(report)
    rows = [whole | {"table": "total", "notes": " ".join(report.notes)}]
    rows += [row | {"table": table} for table in _TABLES for row in whole.get(table, ())]
    for row in rows:
        row |= {key: _kept_as_text(row[key]) for key in (*_NAMES, "site", "notes") if key in row}
        row["staff"] = "counted" if report.staff else "left out"
        if start := row.get("start"):  # a spreadsheet cannot read a time with an offset
            row |= {"date": start[:10], "hour": int(start[11:13])}
    columns = _COLUMNS if isinstance(report, Report) else _CHAIN_COLUMNS
    return as_csv([columns, *([row.get(key) for key in columns] for row in rows)])


def file_name_of(report: Report) -> str:
    """Name a report's file by its first and last day, and by whether staff are left out."""
    since = datetime.fromisoformat(report.since) if report.since else None
    if report.until:
        last = datetime.fromisoformat(report.until) - timedelta(seconds=1)
    else:
        last = datetime.now(since.tzinfo if since else None)
    days = dict.fromkeys([f"{since:%Y-%m-%d}" if since else "all", f"{last:%Y-%m-%d}"])
    return f"report_{'_to_'.join(days)}{'' if report.staff else '_without-staff'}.csv"


def _kept_as_text(name: str) -> str:
    if _CONVERTED.fullmatch(name) and not _UNCHANGED.fullmatch(name):
        return f"'{name}"
    return _FORMULA_WITHIN.sub(";'", name)

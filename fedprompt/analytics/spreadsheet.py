"""A report as one CSV table. The column `table` says what each row is."""

import re
from dataclasses import asdict

from fedprompt.analytics.types import Report
from fedprompt.core.tables import as_csv

_TABLES = ("days", "hours", "cameras", "zones", "lines", "routes")
_NAMES = ("camera", "zone", "line", "source", "target")
_COLUMNS = (
    *("table", "since", "until", "date", "hour", "start", *_NAMES),
    *("people", "visits", "returning", "stays", "median_dwell_s", "mean_dwell_s", "total_dwell_s"),
    *("present", "mean_occupancy", "peak_occupancy", "first_seen", "last_seen"),
    *("crossed_in", "crossed_out", "walks", "median_walk_s"),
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


def report_as_csv(report: Report) -> bytes:
    whole = asdict(report)
    rows = [whole | {"table": "total"}]
    rows += [row | {"table": table} for table in _TABLES for row in whole[table]]
    for row in rows:
        row |= {key: _kept_as_text(row[key]) for key in _NAMES if key in row}
        if start := row.get("start"):  # a spreadsheet cannot read a time with an offset
            row |= {"date": start[:10], "hour": int(start[11:13])}
    return as_csv([_COLUMNS, *([row.get(key) for key in _COLUMNS] for row in rows)])


def _kept_as_text(name: str) -> str:
    if _CONVERTED.fullmatch(name) and not _UNCHANGED.fullmatch(name):
        return f"'{name}"
    return _FORMULA_WITHIN.sub(";'", name)

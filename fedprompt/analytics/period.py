"""The period of a report, from the times that people type."""

import re
import time
from dataclasses import dataclass
from datetime import date, datetime
from math import inf

from fedprompt.analytics.local_time import LocalTime
from fedprompt.core.durations import parse_duration
from fedprompt.core.errors import FedPromptError

_DAYS_AGO = {"today": 0, "yesterday": 1}
_DAY_AND_TIME = re.compile(
    r"(?:(?P<word>today|yesterday)(?:-(?P<days_back>\d{1,4})d)?"
    r"|(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?))?"
    r"(?:[t ]?(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>\.\d+)?)?"
    # A + that was not escaped in a URL arrives as a space.
    r"(?: ?(?P<utc>z|utc)| ?(?P<sign>[-+ ])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?"
)
_SECONDS_SINCE_1970 = re.compile(r"\d{9,10}(\.\d+)?")
_LATEST_YEAR = 9000  # leaves room to add to it


@dataclass(frozen=True)
class Period:
    """In seconds since 1970. `until` is the first moment that is left out."""

    since: float = -inf
    until: float = inf

    @classmethod
    def parse(cls, since: str | None, until: str | None, local: LocalTime) -> "Period":
        """A day as `until` is included. What is not given, or empty, is no limit."""
        now = time.time()
        period = cls(
            _moment("since", since, local, now) if since else -inf,
            _moment("until", until, local, now) if until else inf,
        )
        if period.since >= period.until:
            raise FedPromptError(
                f"The period is empty: since {since!r} is not before until {until!r}. Swap them."
            )
        return period


def _moment(field: str, typed: str, local: LocalTime, now: float) -> float:
    text = " ".join(typed.lower().split())
    try:
        if text == "now":
            return now
        if _SECONDS_SINCE_1970.fullmatch(text):
            return float(text)
        if text and (parts := _DAY_AND_TIME.fullmatch(text)):
            return _day_and_time(parts, local, now, is_end=field == "until")
        return max(0.0, now - parse_duration(text.removeprefix("-").removesuffix(" ago")))
    except (FedPromptError, ValueError) as error:
        raise FedPromptError(
            f"Cannot read {field} {typed[:40]!r} as a time. Give one such as 2026-03-01, "
            "'2026-03-01 08:00', 08:00, today, yesterday, today-6d, or 12h for that long ago."
        ) from error


def _day_and_time(parts: re.Match[str], local: LocalTime, now: float, *, is_end: bool) -> float:
    if parts["year"]:
        day = date(*map(int, parts.group("year", "month", "day")))
    else:
        days_ago = _DAYS_AGO[parts["word"] or "today"] + int(parts["days_back"] or 0)
        day = date.fromordinal(local.day(now).toordinal() - days_ago)
    if not 1970 <= day.year <= _LATEST_YEAR:
        raise ValueError("the year is out of range")
    if not parts["hour"]:
        return local.midnight(day, 1 if is_end else 0)
    offset = "+00:00" if parts["utc"] else ""
    if parts["sign"]:
        offset = f"{parts['sign'].replace(' ', '+')}{parts['hours']}:{parts['minutes'] or '00'}"
    clock = f"{parts['hour']:0>2}:{parts['minute']}:{parts['second'] or '00'}{offset}"
    if clock == "24:00:00":
        return local.midnight(day, 1)
    return local.moment(datetime.fromisoformat(f"{day}T{clock}")) + float(parts["fraction"] or 0)

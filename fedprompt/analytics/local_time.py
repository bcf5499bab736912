"""Hours and days as the site's clocks show them."""

import difflib
import time
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from fedprompt.core.errors import FedPromptError

LOCAL = "local"  # in place of a zone's name: this machine's

_QUARTER_S = 900  # every zone's offset is a multiple of it


class LocalTime:
    """One time zone. Moments are seconds since 1970, so an hour that comes twice is two hours."""

    def __init__(self, name: str = LOCAL) -> None:
        self._zone = None if name.strip().lower() == LOCAL else _zone_named(name)
        self._hours: dict[int, float] = {}  # by quarter
        self._next_hours: dict[float, float] = {}

    @property
    def name(self) -> str:
        return self._zone.key if self._zone else "/".join(dict.fromkeys(time.tzname))

    def clock(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, self._zone).astimezone(self._zone)

    def moment(self, shown: datetime) -> float:
        """A time without an offset is the site's. One that comes twice is the first."""
        return (shown if shown.tzinfo else shown.replace(tzinfo=self._zone)).timestamp()

    def day(self, moment: float) -> date:
        return self.clock(moment).date()

    def midnight(self, day: date, days_later: int = 0) -> float:
        """When that day begins."""
        return self.moment(datetime.combine(day + timedelta(days_later), datetime.min.time()))

    def hour(self, moment: float) -> float:
        """When its hour began."""
        quarter = int(moment // _QUARTER_S)
        if quarter not in self._hours:
            first = quarter
            while self._label(first - 1) == self._label(quarter):
                first -= 1
            self._hours[quarter] = float(first * _QUARTER_S)
        return self._hours[quarter]

    def next_hour(self, hour: float) -> float:
        """Not always 3,600 seconds on, as some clocks change by half an hour."""
        if hour not in self._next_hours:
            later = hour + _QUARTER_S
            while self.hour(later) <= hour:
                later += _QUARTER_S
            self._next_hours[hour] = self.hour(later)
        return self._next_hours[hour]

    def _label(self, quarter: int) -> tuple[int, timedelta | None]:
        shown = self.clock(quarter * _QUARTER_S)
        return shown.hour, shown.utcoffset()


def _zone_named(typed: str) -> ZoneInfo:
    """In any letter case, with spaces or underscores."""
    name = typed.strip().replace(" ", "_")
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = {key.lower(): key for key in available_timezones()}
    if name.lower() in known:
        return ZoneInfo(known[name.lower()])
    known |= {key.rpartition("/")[2]: known[key] for key in sorted(known)}  # by their cities
    nearest = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.8)
    hint = f"Did you mean {known[nearest[0]]!r}? " if nearest else ""
    raise FedPromptError(
        f"Unknown time zone {typed[:60]!r}. {hint}Give a name such as Europe/Berlin, or {LOCAL}."
    )

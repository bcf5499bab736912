"""A file that is begun afresh now and then, and whose earlier parts expire."""

import os
import re
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Protocol

from fedprompt.core.files import make_private, writing

HOUR_S = 3600
DAY_S = 86_400

_PERIODS_S = (DAY_S, HOUR_S, 60)
_PERIODS_IN_RETENTION = 6  # at least, as a part is deleted whole once its start has expired
_CLOCK_UNSET_BEFORE = 1_577_836_800  # 2020
_STAMP = r"\d{8}T\d{6}Z(_\d+)?"


class Retention(Protocol):
    """How long the gallery keeps things, and the clock that it counts by. Neither takes a lock."""

    def now(self) -> float: ...

    def retention_s(self) -> float: ...


class Rotation:
    """One output. Its newest part has the name that the user gave.

    An earlier part has the time of its last write in its name. Its time of modification is when
    its period began, by the gallery's clock, so that setting the time of day expires nothing.
    """

    def __init__(self, path: Path, retention: Retention, longest_s: int = DAY_S) -> None:
        self._is_special = path.absolute().parts[1:2] in (("dev",), ("proc",))  # as /dev/stdout
        self._path = path.resolve()
        self._retention = retention
        self._longest_s = longest_s
        self._lock = threading.Lock()
        now = retention.now()
        written_at = self._path.stat().st_mtime if self._has_content else now
        is_credible = _CLOCK_UNSET_BEFORE <= written_at <= now
        self._began_at = self._period_of(written_at if is_credible else now)

    @property
    def period_s(self) -> int:
        longest_s = min(self._longest_s, self._retention.retention_s() / _PERIODS_IN_RETENTION)
        return next((period_s for period_s in _PERIODS_S if period_s <= longest_s), 1)

    def set_aside(self) -> None:
        """Begin a new part. Safe from any thread."""
        began_at = self._period_of(self._retention.now())
        with self._lock, writing(self._path):
            if self._has_content:
                part = self._free_name()
                make_private(self._path)
                self._path.rename(part)
                os.utime(part, (self._began_at, self._began_at))
                with suppress(OSError):
                    self._path.touch(part.stat().st_mode & 0o777)
            self._began_at = began_at

    def remove_expired(self) -> None:
        cutoff = self._retention.now() - self._retention.retention_s()
        with self._lock, writing(self._path), suppress(FileNotFoundError):
            for part in _earlier_parts(self._path):
                if part.stat().st_mtime < cutoff:
                    part.unlink()
                else:
                    make_private(part)  # an earlier release left it open

    def tidy(self) -> None:
        self.remove_expired()  # first, as it makes room
        if self._period_of(self._retention.now()) != self._began_at:
            self.set_aside()

    @property
    def _has_content(self) -> bool:
        return not self._is_special and self._path.is_file() and self._path.stat().st_size > 0

    def _period_of(self, moment: float) -> float:
        return moment - moment % self.period_s

    def _free_name(self) -> Path:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(self._path.stat().st_mtime))
        marks = (f"{stamp}_{number}" if number > 1 else stamp for number in count(1))
        names = (self._path.with_stem(f"{self._path.stem}.{mark}") for mark in marks)
        return next(name for name in names if not name.exists())


def parts_of(path: Path) -> list[Path]:
    """List an output's files, the newest part first, as it may be set aside meanwhile."""
    return [part for part in (path, *_earlier_parts(path)) if part.is_file()]


def _earlier_parts(path: Path) -> list[Path]:
    name = re.compile(rf"{re.escape(path.stem)}\.{_STAMP}{re.escape(path.suffix)}")
    return [part for part in path.parent.glob("*Z*") if name.fullmatch(part.name)]

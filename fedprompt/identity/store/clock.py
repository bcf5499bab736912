"""The clock that retention counts by. Setting the time of day does not move it.

It runs with the machine's uptime, and is carried from boot to boot in the file. Only the time for
which the machine was off has to come from the time of day, and that is believed late.
"""

import logging
import time
from dataclasses import replace
from datetime import timedelta

from pydantic import TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from fedprompt.core import uptime
from fedprompt.identity.store.connection import Connection

log = logging.getLogger(__name__)

BELIEVED_AFTER_S = 600.0  # without a step, which gives a board time to find a time server

_UNSET_BEFORE = 1_577_836_800  # 2020
_STEP_S = 30.0
_LONGEST_OFF_S = 366 * 86_400.0
_NOTE_EVERY_S = 300.0
_SKEWS_KEPT = 4
_STORED_WITHIN_S = 3600.0  # of a live track's last frame
_AGEING = ("sightings", "unmatched_passages")  # the tables whose `stored_at` is by this clock


@dataclass(frozen=True, kw_only=True)
class _State:
    """What the file holds. A skew is the time of day less this clock's reading."""

    boot: str
    offset: float  # the reading less the uptime
    noted_at: float
    skew: float
    stepped_at: float
    believed: tuple[float, ...]  # skews that have lasted, the newest last
    booted_at: float | None = None  # while the time off before it is yet to be counted
    unset_skew: float | None = None  # while sightings may still be dated 1970


_CODEC = TypeAdapter(_State)


class RetentionClock:
    """It reads as seconds since 1970 for as long as the time of day is never stepped."""

    def __init__(self, file: Connection) -> None:
        self._file = file
        self._stored = last = _decoded(file.setting("clock"))
        if not last:
            self._state = self._first()
        elif last.boot == uptime.boot_id() and _reading(last) >= last.noted_at - _STEP_S:
            self._state = last
        else:  # a new boot, or a container that has an uptime of its own
            now = max(last.noted_at, self._newest())
            booted_at = now if last.booted_at is None else last.booted_at
            self._state = replace(_starting_at(now, last.believed), booted_at=booted_at)

    def now(self) -> float:
        """Read it. That takes no lock."""
        return _reading(self._state)

    @property
    def problem(self) -> str | None:
        """What is wrong with the time of day. It takes no lock."""
        outcome = "Retention is not affected, but events carry that time."
        if (wall := time.time()) < _UNSET_BEFORE:
            return f"The clock is not set: it says {time.gmtime(wall).tm_year}. {outcome}"
        if not (state := self._state).believed or state.booted_at is not None:
            return None
        skew = wall - _reading(state)
        if any(abs(skew - known) <= _STEP_S for known in state.believed):
            return None
        return f"The clock was set {_described(skew - state.believed[-1])}. {outcome}"

    def check(self) -> None:
        """Take note of steps and boots. Call it now and then; it seldom writes."""
        with self._file.lock:
            now = self.now()
            self._state = state = _after_any_step(self._state, now)
            is_due = _can_believe(state, now) and not _is_settled(state)
            if state == self._stored and not is_due and now - state.noted_at <= _NOTE_EVERY_S:
                return
            with self._file.transaction(is_urgent=True):
                state = replace(state, noted_at=now)
                if time.time() >= _UNSET_BEFORE:
                    self._correct_unset_times(state)
                if is_due:
                    state = self._accept_wall_clock(state)
                self._file.set("clock", _CODEC.dump_json(state).decode())
            self._state = self._stored = state

    def resume(self) -> None:
        """Go on from the newest sighting, in a file that has lost its record of this clock."""
        self._state = _starting_at(self._newest() or time.time(), believed=())
        self.check()

    def _first(self) -> _State:
        """Earlier releases went by the time of day."""
        wall = time.time()
        if wall >= _UNSET_BEFORE:
            return _starting_at(wall, believed=(0.0,))
        if (newest := self._newest()) <= wall:
            return _starting_at(wall, believed=())
        return replace(_starting_at(newest, believed=(0.0,)), booted_at=newest)

    def _newest(self) -> float:
        return self._file.one("SELECT max(stored_at) FROM sightings") or 0.0

    def _accept_wall_clock(self, state: _State) -> _State:
        """Estimate how long the machine was off. The shortest estimate expires nothing early."""
        implied = [state.skew - known for known in state.believed]
        possible = [off_s for off_s in implied if -_STEP_S <= off_s <= _LONGEST_OFF_S]
        settled = replace(state, booted_at=None, unset_skew=None)
        if state.booted_at is None or not possible:
            others = [known for known in state.believed if abs(known - state.skew) > _STEP_S]
            return replace(settled, believed=(*others, state.skew)[-_SKEWS_KEPT:])
        off_s = max(min(possible), 0)
        for table in (*_AGEING, "outbox"):  # what came after the boot is none the older for it
            query = f"UPDATE {table} SET stored_at = stored_at + ? WHERE stored_at > ?"
            self._file.run(query, off_s, state.booted_at)
        return replace(
            settled,
            offset=state.offset + off_s,
            noted_at=state.noted_at + off_s,
            stepped_at=state.stepped_at + off_s,
            skew=state.skew - off_s,
            believed=(state.skew - off_s,),
        )

    def _correct_unset_times(self, state: _State) -> None:
        """What was seen before the clock was set gets its true time, and so counts in reports."""
        if state.unset_skew is None:
            return
        shift = "SET start_at = start_at + ?1, end_at = end_at + ?1"
        unset = f"end_at < {_UNSET_BEFORE} AND abs(end_at - stored_at - ?2) < {_STORED_WITHIN_S}"
        values = state.skew - state.unset_skew, state.unset_skew
        self._file.run(
            f"UPDATE passages {shift} WHERE end_at < {_UNSET_BEFORE} "
            f"AND sighting IN (SELECT key FROM sightings WHERE {unset})",
            *values,
        )
        for table in _AGEING:
            self._file.run(f"UPDATE {table} {shift} WHERE {unset}", *values)


def _reading(state: _State) -> float:
    return uptime.uptime_s() + state.offset


def _starting_at(now: float, believed: tuple[float, ...]) -> _State:
    up_s = uptime.uptime_s()
    return _State(
        boot=uptime.boot_id(),
        offset=now - up_s,
        noted_at=now,
        skew=time.time() - now,
        stepped_at=now - up_s,
        believed=believed,
    )


def _after_any_step(state: _State, now: float) -> _State:
    skew = time.time() - now
    if abs(skew - state.skew) <= _STEP_S:
        return state
    log.warning("The clock was set %s. Retention is not affected.", _described(skew - state.skew))
    was_unset = now + state.skew < _UNSET_BEFORE
    unset_skew = state.skew if was_unset else state.unset_skew
    return replace(state, skew=skew, stepped_at=now, unset_skew=unset_skew)


def _can_believe(state: _State, now: float) -> bool:
    return now + state.skew >= _UNSET_BEFORE and now - state.stepped_at >= BELIEVED_AFTER_S


def _is_settled(state: _State) -> bool:
    is_known = bool(state.believed) and abs(state.believed[-1] - state.skew) <= _STEP_S
    return is_known and state.booted_at is None and state.unset_skew is None


def _decoded(text: object) -> _State | None:
    try:
        return _CODEC.validate_json(text) if isinstance(text, str) else None
    except ValidationError:
        return None


def _described(step_s: float) -> str:
    return f"{'forward' if step_s > 0 else 'back'} by {timedelta(seconds=round(abs(step_s)))}"

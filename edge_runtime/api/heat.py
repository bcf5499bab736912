"""Where people stood: seconds in each cell of a grid over a camera's picture, by the hour.

The files hold no track, id or picture, so they outlive retention, and forgetting leaves them.
"""

import hashlib
import logging
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import write_atomically
from fedprompt.core.records import Versioned, read_record
from fedprompt.core.reminders import Reminders
from fedprompt.protocol.events import Event, FrameTracked

log = logging.getLogger(__name__)

HEAT = "heat"  # in a state folder
COLUMNS = 48
ROWS = 27
MAX_HOURS = 2400  # of each camera, in which it saw anyone. Counted, so that no clock erases them.

_HOUR_S = 3600
_SAVED_EVERY_S = 300.0  # which spares a flash card
_LONGEST_FRAME_S = 2.0  # a longer gap is an outage, and nobody is known to have stood through it

_Cells = defaultdict[int, float]  # seconds, by a cell's position in reading order


class _Hour(Versioned):
    """One camera's hour, as it is stored."""

    seconds: dict[Annotated[int, Field(ge=0, lt=COLUMNS * ROWS)], float]


@dataclass(frozen=True)
class HeatMap:
    """How long people's feet were in each cell of a camera's picture."""

    seconds: list[list[float]]  # by rows from the top, each from the left


class HeatMaps:
    """A sink that adds up where tracks' feet are. `of` is safe from any thread."""

    name = "heat maps"

    def __init__(self, state: Path) -> None:
        self._folder = state / HEAT
        self._lock = threading.Lock()
        self._unsaved = defaultdict[tuple[str, int], _Cells](lambda: _Cells(float))
        self._last_frame_s: dict[str, float] = {}
        self._saved_at = time.monotonic()
        self._reminders = Reminders(log)

    def write(self, event: Event) -> bool:
        if isinstance(event, FrameTracked):
            self._count(event)
        if is_due := time.monotonic() - self._saved_at >= _SAVED_EVERY_S:
            self._save()
        return is_due

    def close(self) -> None:
        self._save()

    def of(self, camera: str, since: float, until: float) -> HeatMap:
        """Add up each hour that touches the period, whole."""
        with self._lock:
            hours = {hour for name, hour in self._unsaved if name == camera}
        total = [0.0] * (COLUMNS * ROWS)
        for hour in hours.union(self._stored_hours(camera)):
            if since - _HOUR_S < hour < until:
                with self._lock:
                    cells = self._whole_hour(camera, hour)
                for cell, seconds in cells.items():
                    total[cell] += seconds
        rounded = [round(seconds, 1) for seconds in total]
        return HeatMap([rounded[row * COLUMNS : (row + 1) * COLUMNS] for row in range(ROWS)])

    def _count(self, frame: FrameTracked) -> None:
        now_s = frame.picture.seconds
        length_s = now_s - self._last_frame_s.get(frame.camera, now_s)
        self._last_frame_s[frame.camera] = now_s
        if not 0 < length_s <= _LONGEST_FRAME_S:
            return
        width, height = frame.picture.size
        hour = int(frame.time // _HOUR_S) * _HOUR_S
        for track in frame.tracks:
            if not track.is_scrap:  # or a mannequin would outshine everyone
                left, _, right, bottom = track.box
                column = _cell_of((left + right) / 2 / width, COLUMNS)
                row = _cell_of(bottom / height, ROWS)
                with self._lock:
                    self._unsaved[frame.camera, hour][row * COLUMNS + column] += length_s

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        for camera, hour in list(self._unsaved):
            with self._lock:
                cells = self._whole_hour(camera, hour)
                stored = _Hour(seconds={cell: round(own, 2) for cell, own in cells.items()})
                write_atomically(self._path(camera, hour), stored.encode())
                del self._unsaved[camera, hour]
            for old in sorted(self._stored_hours(camera))[:-MAX_HOURS]:
                self._path(camera, old).unlink()

    def _whole_hour(self, camera: str, hour: int) -> _Cells:
        cells = _Cells(float, self._unsaved.get((camera, hour), {}))
        try:
            stored = read_record(_Hour, self._path(camera, hour))
        except FedPromptError as error:
            self._reminders.warn("", f"{error} The heat map goes without that hour.")
            return cells
        for cell, seconds in stored.seconds.items() if stored else ():
            cells[cell] += seconds
        return cells

    def _stored_hours(self, camera: str) -> list[int]:
        files = self._path(camera, 0).parent.glob("*.json")
        return [int(file.stem) for file in files if file.stem.isdecimal()]

    def _path(self, camera: str, hour: int) -> Path:
        """A camera's name may be too long for a folder's, or hold a slash."""
        return self._folder / hashlib.sha256(camera.encode()).hexdigest()[:16] / f"{hour}.json"


def _cell_of(share: float, cells: int) -> int:
    return min(max(int(share * cells), 0), cells - 1)

"""Boxes with people's ids, as MOT rows."""

from collections import deque
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from fedprompt.core.files import writing
from fedprompt.edge_runtime.events.types import Corrected, Event, FrameTracked, Identified, Track

_MIN_DELAY_S = 3.0  # that a row waits for a correction
_MAX_DELAY_S = 10.0  # that it waits for its person
_UNKNOWN = -1


@dataclass
class _WaitingFrame:
    """The rows of one frame, before they are written."""

    seconds: float
    tracks: dict[int, Track]  # by number


class MotSink:
    """A frame waits until its people are known, so that a track has its id from the start."""

    def __init__(self, path: Path) -> None:
        self.name = "MOT rows"
        self._path = path
        self._waiting: deque[_WaitingFrame] = deque()
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._stream = path.open("w")

    def write(self, event: Event) -> bool:
        match event:
            case Identified():
                self._fill_in(event.track)
            case Corrected():
                self._correct(event)
            case FrameTracked():
                if tracks := {track.number: track for track in event.tracks}:
                    self._waiting.append(_WaitingFrame(event.picture.seconds, tracks))
                return self._write_settled(event.picture.seconds)
        return False

    def close(self) -> None:
        with writing(self._path), closing(self._stream):
            self._write_settled(float("inf"))

    def _fill_in(self, identified: Track) -> None:
        for frame in self._waiting:
            if (track := frame.tracks.get(identified.number)) and not track.person:
                frame.tracks[track.number] = replace(track, person=identified.person)

    def _correct(self, event: Corrected) -> None:
        owner = event.track
        for frame in self._waiting:
            if (track := frame.tracks.get(event.number)) and track.frame >= event.frame:
                del frame.tracks[event.number]
                frame.tracks[owner.number] = replace(owner, frame=track.frame, box=track.box)

    def _write_settled(self, seconds: float) -> bool:
        rows = []
        while self._waiting and _is_settled(self._waiting[0], seconds):
            rows += _rows_of(self._waiting.popleft())
        if rows:
            with writing(self._path):
                self._stream.writelines(rows)
                self._stream.flush()
        return bool(rows)


def _is_settled(frame: _WaitingFrame, seconds: float) -> bool:
    are_known = all(track.person for track in frame.tracks.values())
    return seconds - frame.seconds >= (_MIN_DELAY_S if are_known else _MAX_DELAY_S)


def _rows_of(frame: _WaitingFrame) -> list[str]:
    rows = []
    taken = set[int]()  # scorers refuse an id that is twice in one frame
    for track in frame.tracks.values():
        person = track.person
        number = person.number if person and person.number not in taken else _UNKNOWN
        taken.add(number)
        left, top, right, bottom = track.box
        box = f"{left + 1:.1f},{top + 1:.1f},{right - left:.1f},{bottom - top:.1f}"
        rows.append(f"{track.frame},{number},{box},1,-1,-1,-1\n")
    return rows

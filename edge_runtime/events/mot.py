"""Boxes with people's ids, as MOT rows."""

from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from fedprompt.core.files import atomic_file, writing
from fedprompt.edge_runtime.events.interpolation import Row, interpolated
from fedprompt.protocol.events import (
    Connected,
    Corrected,
    Event,
    FrameTracked,
    Identified,
    Left,
    Revised,
    Track,
)
from fedprompt.site.delivery.line_file import LineFile, empty

_MIN_DELAY_S = 3.0  # that a row waits for a correction
_MAX_DELAY_S = 10.0  # that it waits for its person
_UNKNOWN = -1
_TRACKS_OF_A_STREAM = 2000  # whose people are remembered


@dataclass
class _WaitingFrame:
    """The rows of one frame, before they are written."""

    seconds: float
    tracks: dict[int, Track]  # by number
    is_detected: bool


class MotSink:
    """A frame waits until its people are known, so that a track has its id from the start.

    The rows of a recording are written once more at its end: interpolated, with the settled
    ids, and without the people who are only scraps on this camera.
    """

    def __init__(self, path: Path, *, appends: bool = False) -> None:
        self.name = "MOT rows"
        self._path = path
        self._waiting: deque[_WaitingFrame] = deque()
        self._people: dict[int, int] = {}  # by track
        self._scraps: set[int] = set()  # tracks of a recording
        self._tracks_of_rows: array[int] | None = array("q")  # None for a stream
        self._seconds_of_rows = array("d")
        self._rows_detected = array("b")
        self._last_detected: dict[int, int] = {}  # a frame, by track
        if not appends:
            empty(path)
        self._file = LineFile(path)

    def write(self, event: Event) -> bool:
        match event:
            case Connected():
                self._tracks_of_rows = None
            case Identified(track=Track(person=person) as track) if person:
                self._assign(track.number, person.number)
            case Revised(track=Track() as track):
                self._assign(track.number, event.person.number)
            case Left(track=track) if track.is_scrap and self._tracks_of_rows is not None:
                self._scraps.add(track.number)
            case Corrected():
                self._correct(event)
            case FrameTracked():
                if tracks := {track.number: track for track in event.tracks}:
                    frame = _WaitingFrame(event.picture.seconds, tracks, event.is_detected)
                    self._waiting.append(frame)
                return self._write_due(event.picture.seconds)
        return False

    def close(self) -> None:
        with closing(self._file):
            self._write_due(float("inf"))
        is_whole = self._path.is_file() and not self._file.has_gaps  # and not a pipe
        if self._tracks_of_rows and is_whole:
            self._rewrite(self._tracks_of_rows)

    def _assign(self, track: int, person: int) -> None:
        self._people[track] = person
        if self._tracks_of_rows is None and len(self._people) > _TRACKS_OF_A_STREAM:
            del self._people[next(iter(self._people))]

    def _correct(self, event: Corrected) -> None:
        for frame in self._waiting:
            if (track := frame.tracks.get(event.number)) and track.frame >= event.frame:
                frame.tracks[event.track.number] = frame.tracks.pop(event.number)

    def _write_due(self, seconds: float) -> bool:
        rows: list[str] = []
        while self._waiting and self._is_due(self._waiting[0], seconds):
            frame = self._waiting.popleft()
            rows += map(_as_seen, frame.tracks.values(), self._ids_in_frame(frame.tracks))
            if self._tracks_of_rows is not None:
                self._tracks_of_rows.extend(frame.tracks)
                self._seconds_of_rows.extend([frame.seconds] * len(frame.tracks))
                self._rows_detected.extend([frame.is_detected] * len(frame.tracks))
                if frame.is_detected:
                    self._last_detected |= {n: own.frame for n, own in frame.tracks.items()}
        return self._file.append("".join(rows))

    def _is_due(self, frame: _WaitingFrame, seconds: float) -> bool:
        return seconds - frame.seconds >= (_MIN_DELAY_S if self._are_known(frame) else _MAX_DELAY_S)

    def _are_known(self, frame: _WaitingFrame) -> bool:
        return all(track in self._people for track in frame.tracks)

    def _ids_in_frame(self, tracks: Iterable[int]) -> Iterator[int]:
        taken = set[int]()  # scorers refuse an id that is twice in one frame
        for track in tracks:
            person = self._people.get(track, _UNKNOWN)
            yield _UNKNOWN if person in taken else person
            taken.add(person)

    def _rewrite(self, tracks: Iterable[int]) -> None:
        visitors = {person for track, person in self._people.items() if track not in self._scraps}
        left_out = {track for track, person in self._people.items() if person not in visitors}
        with (
            writing(self._path),
            self._path.open() as old,
            atomic_file(self._path.resolve()) as new,
        ):
            rows = map(_read, old, tracks, self._seconds_of_rows)
            # Between two detections, a line is nearer the truth than the guess that was shown.
            known = (
                row
                for row, is_detected in zip(rows, self._rows_detected, strict=False)
                if is_detected or row.frame > self._last_detected.get(row.track, 0)
            )
            kept = interpolated(row for row in known if row.track not in left_out)
            for frame, group in groupby(kept, key=lambda row: row.frame):
                present = list(group)
                ids = self._ids_in_frame(row.track for row in present)
                for row, person in zip(present, ids, strict=True):
                    new.write(_line(frame, person, row.box).encode())


def _read(line: str, track: int, seconds: float) -> Row:
    frame, _, *box = line.split(",")[:6]
    return Row(int(frame), track, seconds, np.array(box, float))


def _as_seen(track: Track, person: int) -> str:
    left, top, right, bottom = track.box
    return _line(track.frame, person, (left + 1, top + 1, right - left, bottom - top))


def _line(frame: int, person: int, box: Iterable[float]) -> str:
    left, top, width, height = box
    return f"{frame},{person},{left:.1f},{top:.1f},{width:.1f},{height:.1f},1,-1,-1,-1\n"

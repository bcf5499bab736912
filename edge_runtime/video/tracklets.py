"""The people whom one camera is following."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from fedprompt.edge_runtime.events.types import Track
from fedprompt.edge_runtime.gallery.crops import EmbeddedCrop
from fedprompt.edge_runtime.gallery.gallery import Sighting
from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.tracking import LOST_AFTER_S

_MIN_BOXES = 3  # a shorter track is likely a false detection
_MAX_COVERED = 0.2  # a share of the box
_BESIDE_S = 30.0  # for how long a tracklet remembers whom it cannot be


@dataclass(frozen=True, eq=False)
class Observation:
    """One box in one frame."""

    frame: int
    seconds: float  # since the source began
    time: float  # since 1970
    box: np.ndarray
    score: float
    is_clear: bool  # of other boxes


@dataclass(eq=False)
class Tracklet:
    """One person's stay in view. A tracker that slips to someone else begins another."""

    number: int
    first: Observation
    last: Observation
    boxes_seen: int = 1
    in_doubt: bool = False  # it has been hidden, or has crossed another, since its last crop
    cropped_at: float = float("-inf")
    crops: list[EmbeddedCrop] = field(default_factory=list)
    poor_crop: np.ndarray | None = None  # the largest, in case no good one comes
    beside: set["Tracklet"] = field(default_factory=set)  # those seen with it
    sighting: Sighting | None = None
    has_ended: bool = False

    @property
    def age_s(self) -> float:
        return self.last.seconds - self.first.seconds

    @property
    def is_confirmed(self) -> bool:
        return self.boxes_seen >= _MIN_BOXES

    def snapshot(self) -> Track:
        return Track(
            number=self.number,
            frame=self.last.frame,
            seconds=self.last.seconds,
            since=self.first.seconds,
            box=tuple(self.last.box.tolist()),
            person=self.sighting.person if self.sighting else None,
            similarity=self.sighting.similarity if self.sighting else None,
        )


class Tracklets:
    """Keeps a tracklet for each of the tracker's tracks."""

    def __init__(self) -> None:
        self.present: list[Tracklet] = []  # in the newest frame
        self.ended: list[Tracklet] = []  # until their end has been reported
        self._open: dict[int, Tracklet] = {}  # by the tracker's number
        self._numbers = itertools.count(1)

    @property
    def open(self) -> list[Tracklet]:
        return list(self._open.values())

    def update(self, frame: Frame, boxes: Boxes) -> None:
        assert boxes.tracks is not None
        tracks = boxes.tracks.tolist()
        for track, tracklet in list(self._open.items()):
            if track not in tracks or tracklet not in self.present:
                tracklet.in_doubt = True
                if frame.seconds - tracklet.last.seconds > LOST_AFTER_S:
                    self._end(track)
        rows = zip(tracks, boxes.corners, boxes.scores, boxes.covered(), strict=True)
        for track, box, score, covered in rows:
            is_clear = bool(covered <= _MAX_COVERED)
            seen = Observation(frame.number, frame.seconds, frame.time, box, score, is_clear)
            self._extend(track, seen)
        self.present = [self._open[track] for track in tracks]
        for tracklet in self.present:
            if not tracklet.sighting:
                self._note_company(tracklet)

    def cut(self, tracklet: Tracklet) -> Tracklet:
        """End a tracklet that is present, and go on with a new one."""
        track = next(track for track, own in self._open.items() if own is tracklet)
        self._end(track)
        self._extend(track, tracklet.last)
        self.present[self.present.index(tracklet)] = self._open[track]
        return self._open[track]

    def end_all(self) -> None:
        self.present = []
        for track in list(self._open):
            self._end(track)

    def _extend(self, track: int, seen: Observation) -> None:
        if tracklet := self._open.get(track):
            tracklet.last = seen
            tracklet.boxes_seen += 1
            tracklet.in_doubt |= not seen.is_clear
        else:
            self._open[track] = Tracklet(next(self._numbers), seen, seen)

    def _note_company(self, tracklet: Tracklet) -> None:
        since = tracklet.last.seconds - _BESIDE_S
        tracklet.beside = {other for other in tracklet.beside if other.last.seconds > since}
        tracklet.beside.update(
            other for other in self.present if not (other.sighting and other.in_doubt)
        )

    def _end(self, track: int) -> None:
        tracklet = self._open.pop(track)
        tracklet.has_ended = True
        self.ended.append(tracklet)

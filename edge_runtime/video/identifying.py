"""One camera's tracks become people: a few good crops of each are matched to the gallery."""

import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from fedprompt.core.errors import StorageError
from fedprompt.core.images import cut_out
from fedprompt.core.reminders import Reminders
from fedprompt.edge_runtime.gallery.gallery import Gallery, Sighting
from fedprompt.edge_runtime.gallery.limits import CROPS_PER_SIGHTING
from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.tracking import LOST_AFTER_S

log = logging.getLogger(__name__)

_BETWEEN_CROPS_S, _BETWEEN_CHECKS_S = 0.35, 1.0
_PATIENCE_S = 2.5  # then fewer crops will do, or a poor one
_BESIDE_S = 30.0  # for how long a track remembers whom it cannot be
_MIN_BOXES = 3  # a shorter track is likely a false detection
_MIN_HEIGHT, _MIN_ASPECT, _MIN_SCORE = 32, 1.3, 0.5
_MAX_ASPECT = 4.5  # a narrower box is a sliver of someone, at the edge or behind a post
_MAX_COVERED, _EDGE = 0.2, 2  # a share of the box; pixels


@dataclass(eq=False)
class Tracklet:
    """One person's stay in view. A tracker that slips to someone else begins another."""

    number: int
    began: float
    box: np.ndarray
    last_frame: int = 0
    last_seen: float = 0.0
    boxes_seen: int = 0
    sighting: Sighting | None = None
    has_ended: bool = False
    in_doubt: bool = False  # it has been hidden, or has crossed another, since it was last matched
    cropped_at: float = float("-inf")
    crops: list[np.ndarray] = field(default_factory=list)
    poor_crop: np.ndarray | None = None  # the largest
    beside: set["Tracklet"] = field(default_factory=set)

    @property
    def person(self) -> int | None:
        return self.sighting.person.number if self.sighting else None


class Identifier:
    def __init__(
        self, gallery: Gallery, camera: str, tell: Callable[[str, Tracklet], None]
    ) -> None:
        self._gallery, self._camera, self._tell = gallery, camera, tell
        self._visits: dict[int, Tracklet] = {}  # by the tracker's number
        self._numbers, self._reminders = itertools.count(1), Reminders(log)
        self._last_frame, self._refreshed_at = 0, 0.0

    def update(self, frame: Frame, boxes: Boxes) -> list[Tracklet]:
        """Return those in this frame."""
        assert boxes.tracks is not None
        tracks = boxes.tracks.tolist()
        for track, visit in list(self._visits.items()):
            is_missing = track not in tracks or visit.last_frame != self._last_frame
            visit.in_doubt |= is_missing
            if is_missing and frame.seconds - visit.last_seen > LOST_AFTER_S:
                self._end(track)
        if abs(frame.seconds - self._refreshed_at) >= _BETWEEN_CHECKS_S:
            self._refreshed_at = frame.seconds
            for visit in self._visits.values():
                self._refresh(visit)
        for row in zip(tracks, boxes.corners, boxes.scores, boxes.covered(), strict=True):
            self._follow(frame, *row)
        self._last_frame = frame.number
        present = [self._visits[track] for track in tracks]
        for visit in present:
            if not visit.sighting:
                visit.beside = {v for v in visit.beside if frame.seconds - v.last_seen < _BESIDE_S}
                visit.beside.update(v for v in present if not (v.sighting and v.in_doubt))
                if self._is_ready(visit, frame.seconds):
                    self._identify(visit)
        return [self._without_twin(track, present, frame) for track in tracks]

    def end_all(self) -> None:
        for track in list(self._visits):
            self._end(track)

    def _follow(
        self, frame: Frame, track: int, box: np.ndarray, score: float, covered: float
    ) -> None:
        visit = self._visits.get(track) or self._begin(track, frame, box)
        is_clear, is_good = covered <= _MAX_COVERED, score >= _MIN_SCORE and _is_whole(box, frame)
        visit.in_doubt |= not is_clear
        if visit.in_doubt and not visit.sighting:  # later crops might be of someone else
            if len(visit.crops) > 1:
                self._identify(visit)
            else:
                visit.crops, visit.in_doubt = [], False
        is_due = frame.seconds - visit.cropped_at >= _BETWEEN_CHECKS_S
        if visit.sighting and visit.in_doubt and is_clear and is_good and is_due:
            visit.cropped_at, visit.in_doubt = frame.seconds, False
            if not self._gallery.still_shows(cut_out(frame.pixels, box), visit.sighting):
                visit = self._begin(track, frame, box)
        visit.box, visit.last_frame, visit.last_seen = box, frame.number, frame.seconds
        visit.boxes_seen += 1
        if not visit.sighting and is_clear and box[3] - box[1] >= _MIN_HEIGHT:
            crop = cut_out(frame.pixels, box)
            if is_good and frame.seconds - visit.cropped_at >= _BETWEEN_CROPS_S:
                visit.crops.append(crop.copy())
                visit.cropped_at = frame.seconds
            elif score >= _MIN_SCORE and len(crop) <= _MAX_ASPECT * crop.shape[1]:
                kept = visit.poor_crop
                visit.poor_crop = crop.copy() if kept is None or crop.size > kept.size else kept

    def _refresh(self, visit: Tracklet) -> None:
        """Its person may have been named or forgotten."""
        if sighting := visit.sighting:
            person = self._gallery.person(sighting.person.number)
            visit.sighting = replace(sighting, person=person) if person else None

    def _is_ready(self, visit: Tracklet, now: float) -> bool:
        has_waited = now - visit.began >= _PATIENCE_S and visit.last_seen == now
        if visit.crops:
            return len(visit.crops) >= CROPS_PER_SIGHTING or (has_waited and len(visit.crops) > 1)
        return now - visit.began >= 2 * _PATIENCE_S and visit.poor_crop is not None

    def _identify(self, visit: Tracklet) -> None:
        crops = visit.crops or ([] if visit.poor_crop is None else [visit.poor_crop])
        beside = [other.sighting for other in visit.beside if other.sighting]
        visit.crops, visit.poor_crop = [], None
        try:
            visit.sighting = self._gallery.identify(crops, self._camera, beside) if crops else None
        except StorageError as error:
            self._reminders.warn("", f"{error} New people stay unknown until then.")
        if visit.sighting:
            visit.beside = set()
            self._tell("identified", visit)

    def _without_twin(self, track: int, present: list[Tracklet], frame: Frame) -> Tracklet:
        """If two in one frame are the same person, the one that was matched longer ago is not."""
        visit = self._visits[track]
        twins = [v for v in present if v.sighting and v.person == visit.person]
        if twins and visit is not max(
            twins, key=lambda v: (not v.in_doubt, v.cropped_at, v.number)
        ):
            return self._begin(track, frame, visit.box)
        return visit

    def _begin(self, track: int, frame: Frame, box: np.ndarray) -> Tracklet:
        if track in self._visits:
            self._end(track)
        visit = Tracklet(next(self._numbers), frame.seconds, box, frame.number, frame.seconds)
        self._visits[track] = visit
        return visit

    def _end(self, track: int) -> None:
        visit = self._visits.pop(track)
        self._refresh(visit)
        if not visit.sighting and visit.boxes_seen >= _MIN_BOXES:
            self._identify(visit)
        visit.has_ended, visit.crops, visit.poor_crop, visit.beside = True, [], None, set()
        if visit.sighting or visit.boxes_seen >= _MIN_BOXES:
            self._tell("left", visit)


def _is_whole(box: np.ndarray, frame: Frame) -> bool:
    left, top, right, bottom = box
    is_inside = left >= _EDGE and right <= frame.pixels.shape[1] - _EDGE
    return bool(is_inside and bottom - top >= max(_MIN_HEIGHT, _MIN_ASPECT * (right - left)))

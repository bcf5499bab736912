"""Links boxes from frame to frame by motion and colour: TrackTrack, from the trackforge library."""

import itertools
from dataclasses import dataclass

import numpy as np
from trackforge import TRACKTRACK

from fedprompt.edge_runtime.video.boxes import STARTS_A_TRACK, Boxes, shares_inside

_LOST_AFTER_S = 2.0
_NEWCOMER_LOST_AFTER_S = 0.5
_MAX_COST = 0.65  # of a match: about half is overlap, and half colours
_MAX_EXPLAINED = 0.3  # a box with more of it inside stronger ones is often a double of theirs
_WEAK = STARTS_A_TRACK - 1e-4  # the library takes only scores above it as strong
_WIDENING = 0.3  # of a box, in heights
_HEIGHTS_A_SECOND = 1.0  # a brisk walk
_LONGEST_STEP_S = 1.0
_STEP_SMOOTHING = 0.2


@dataclass(frozen=True)
class _Trace:
    """Where a track was last seen."""

    number: int
    box: np.ndarray
    seconds: float


class Tracker:
    """Numbers the boxes of one camera. Those that it takes for false get no number."""

    def __init__(self, rate: float) -> None:
        self._library = TRACKTRACK(
            det_thresh=_WEAK,
            init_thresh=_WEAK,
            match_thresh=_MAX_COST,
            track_buffer=max(1, round(_LOST_AFTER_S * rate)),
            min_hits=1,
        )
        self._step_s = min(1 / rate, _LONGEST_STEP_S)
        self._seconds: float | None = None
        self._numbers = itertools.count(1)
        self._confirmed: dict[int, _Trace] = {}  # by the library's id
        self._newcomers: list[_Trace] = []  # the library reports no track's first box, but we do

    def __call__(self, boxes: Boxes, colours: np.ndarray, seconds: float) -> dict[int, int]:
        """The row of each track that is in this frame."""
        self._advance(seconds)
        is_stronger = boxes.scores[None] > boxes.scores[:, None]
        explained = (shares_inside(boxes.corners) * is_stronger).sum(1)
        scores = np.where(explained > _MAX_EXPLAINED, boxes.scores.clip(max=_WEAK), boxes.scores)
        widened = self._widened(boxes.corners)
        rows = {}
        for own_id, row in self._match(widened, scores, colours).items():
            known = self._confirmed.get(own_id)
            number = known.number if known else self._claim_newcomer(widened[row])
            self._confirmed[own_id] = _Trace(number, widened[row], seconds)
            rows[number] = row
        may_start = np.flatnonzero((scores >= STARTS_A_TRACK) & (explained == 0)).tolist()
        new = {self._claim_newcomer(widened[r]): r for r in may_start if r not in rows.values()}
        self._newcomers += [_Trace(number, widened[row], seconds) for number, row in new.items()]
        return rows | new

    def _advance(self, seconds: float) -> None:
        if self._seconds is not None:
            step_s = min(seconds - self._seconds, _LONGEST_STEP_S)
            self._step_s += _STEP_SMOOTHING * (step_s - self._step_s)
            since = self._seconds - _NEWCOMER_LOST_AFTER_S
            self._newcomers = [trace for trace in self._newcomers if trace.seconds >= since]
            since = self._seconds - _LOST_AFTER_S
            self._confirmed = {i: t for i, t in self._confirmed.items() if t.seconds >= since}
        self._seconds = seconds

    def _widened(self, corners: np.ndarray) -> np.ndarray:
        """A walker's narrow boxes would not overlap, least of all when frames are dropped."""
        heights = corners[:, 3:] - corners[:, 1:2]
        widening = heights * (_WIDENING + _HEIGHTS_A_SECOND * self._step_s)
        return corners + widening * (-0.5, 0, 0.5, 0)

    def _match(
        self, corners: np.ndarray, scores: np.ndarray, colours: np.ndarray
    ) -> dict[int, int]:
        """The row of each of the library's ids."""
        sized = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).tolist()
        detections = [(box, score, 0) for box, score in zip(sized, scores.tolist(), strict=True)]
        tracks = self._library.update(detections, colours.tolist())
        return {own_id: row for own_id, *_, row in tracks if row is not None}

    def _claim_newcomer(self, box: np.ndarray) -> int:
        """The number of the one that it overlaps most, or else a new number."""
        shares = shares_inside(np.array([box, *(trace.box for trace in self._newcomers)]))[0, 1:]
        return self._newcomers.pop(shares.argmax()).number if shares.any() else next(self._numbers)

"""ByteTrack, from the supervision library."""

import warnings

import numpy as np
import supervision

from fedprompt.edge_runtime.video.boxes import Boxes

LOST_AFTER_S = 2.0
STARTS_A_TRACK = 0.5  # a score

_HEIGHTS_A_SECOND = 1.0  # a brisk walk
_HARMLESS_GAP_S, _LONGEST_GAP_S = 0.1, 1.0


class Tracker:
    def __init__(self, rate: float) -> None:
        with warnings.catch_warnings():  # its successor needs OpenCV, and a numpy that Jetsons lack
            warnings.simplefilter("ignore")
            self._byte_track = supervision.ByteTrack(
                track_activation_threshold=STARTS_A_TRACK - 0.1,  # it adds that again
                lost_track_buffer=max(1, round(LOST_AFTER_S * rate)),
                frame_rate=30,  # at which its buffer is in frames
            )
        self._seconds: float | None = None
        self._gap_s = 0.0

    def __call__(self, boxes: Boxes, seconds: float) -> Boxes:
        if boxes.tracks is not None:
            return boxes
        if self._seconds is not None:
            gap_s = min(seconds - self._seconds, _LONGEST_GAP_S)
            self._gap_s = 0.8 * self._gap_s + 0.2 * gap_s if self._gap_s else gap_s
        self._seconds = seconds
        # It matches by overlap, which a walker's boxes lose when frames are dropped. So widen them.
        heights = boxes.corners[:, 3:] - boxes.corners[:, 1:2]
        reach = heights * _HEIGHTS_A_SECOND * max(self._gap_s - _HARMLESS_GAP_S, 0)
        widened, rows = boxes.corners + reach * (-1, 0, 1, 0), {"row": np.arange(len(heights))}
        found = supervision.Detections(widened, confidence=boxes.scores, data=dict(rows))
        kept = self._byte_track.update_with_detections(found)
        own = np.asarray(kept.data.get("row", []), int)
        return Boxes(boxes.corners[own], boxes.scores[own], np.asarray(kept.tracker_id, int))

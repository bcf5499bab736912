"""ByteTrack, from the supervision library."""

import warnings

import numpy as np
import supervision

from fedprompt.edge_runtime.video.boxes import Boxes

LOST_AFTER_S = 2.0

_STARTS_A_TRACK = 0.5  # a score


class Tracker:
    def __init__(self, rate: float) -> None:
        with warnings.catch_warnings():  # its successor needs OpenCV, and a numpy that Jetsons lack
            warnings.simplefilter("ignore")
            self._byte_track = supervision.ByteTrack(
                track_activation_threshold=_STARTS_A_TRACK - 0.1,  # it adds that again
                lost_track_buffer=max(1, round(LOST_AFTER_S * rate)),
                frame_rate=30,  # at which its buffer is in frames
            )

    def __call__(self, boxes: Boxes) -> Boxes:
        if boxes.tracks is not None:
            return boxes
        found = supervision.Detections(boxes.corners, confidence=boxes.scores)
        kept = self._byte_track.update_with_detections(found)
        return Boxes(kept.xyxy, np.asarray(kept.confidence), np.asarray(kept.tracker_id, int))

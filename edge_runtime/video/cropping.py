"""Which crops are worth embedding."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedprompt.core.images import cut_out
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.tracklets import Observation, Tracklet

_BETWEEN_CROPS_S = 0.35
_BETWEEN_CHECKS_S = 1.0
_PATIENCE_S = 5.0  # then a poor crop will do
_MIN_SCORE = 0.5
_MIN_HEIGHT = 32  # pixels
_EDGE = 2  # pixels
_MIN_ASPECT = 1.3
_MAX_ASPECT = 4.5  # a narrower box is a sliver of someone, at the edge or behind a post


@dataclass(frozen=True, eq=False)
class Crop:
    """A tracklet's pixels, on their way to be embedded."""

    tracklet: Tracklet
    pixels: np.ndarray


def pick_crops(frame: Frame, present: Iterable[Tracklet]) -> list[Crop]:
    crops = []
    for tracklet in present:
        seen = tracklet.last
        if _is_good(seen, frame):
            if _is_due(tracklet):
                tracklet.cropped_at = seen.seconds
                crops.append(Crop(tracklet, cut_out(frame.pixels, seen.box)))
        elif not tracklet.sighting and not tracklet.crops:
            _keep_if_largest(tracklet, frame)
    return crops


def last_resorts(tracklets: Iterable[Tracklet]) -> list[Crop]:
    """The poor crops of those who have waited too long for a good one."""
    return [
        Crop(tracklet, tracklet.poor_crop)
        for tracklet in tracklets
        if tracklet.poor_crop is not None and tracklet.is_confirmed and not tracklet.crops
        if tracklet.has_ended or tracklet.age_s >= _PATIENCE_S
    ]


def _is_due(tracklet: Tracklet) -> bool:
    waited_s = tracklet.last.seconds - tracklet.cropped_at
    if tracklet.sighting:
        return tracklet.in_doubt and waited_s >= _BETWEEN_CHECKS_S
    return waited_s >= _BETWEEN_CROPS_S


def _is_usable(seen: Observation) -> bool:
    return seen.is_clear and seen.score >= _MIN_SCORE and seen.box[3] - seen.box[1] >= _MIN_HEIGHT


def _is_good(seen: Observation, frame: Frame) -> bool:
    left, top, right, bottom = seen.box
    is_inside = left >= _EDGE and right <= frame.size[0] - _EDGE
    return _is_usable(seen) and is_inside and bottom - top >= _MIN_ASPECT * (right - left)


def _keep_if_largest(tracklet: Tracklet, frame: Frame) -> None:
    box = tracklet.last.box
    width, height = box[2:] - box[:2]
    kept = tracklet.poor_crop
    is_largest = kept is None or width * height > kept.shape[0] * kept.shape[1]
    if is_largest and _is_usable(tracklet.last) and height <= _MAX_ASPECT * width:
        tracklet.poor_crop = cut_out(frame.pixels, box).copy()

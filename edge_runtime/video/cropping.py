"""Which crops are worth embedding."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedprompt.core.images import cut_out
from fedprompt.edge_runtime.video.boxes import STARTS_A_TRACK
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.tracklets import MAX_COVERED, Observation, PoorCrop, Tracklet

ID_AFTER_S = 0.45  # from a tracklet's first box, whatever crops it has by then

_BETWEEN_FIRST_CROPS_S = 0.25
_BETWEEN_CROPS_S = 0.45
_PAUSE = 0.1  # between later ones, as a share of the tracklet's age
_LONGEST_WITHOUT_CROP_S = 30.0
_MIN_HEIGHT = 32  # pixels
_EDGE = 2  # pixels
_MIN_ASPECT = 1.3  # a wider box is the top of someone, or two people
_MAX_ASPECT = 4.5  # a narrower box is a sliver of someone, at the edge or behind a post
_MAX_COVERED_IF_POOR = 0.5
_PATIENCE_S = 5.0  # for someone who is still coming in, and is too wide


@dataclass(frozen=True, eq=False)
class Crop:
    """A tracklet's pixels, on their way to be embedded."""

    tracklet: Tracklet
    seen: Observation
    pixels: np.ndarray


def pick_crops(frame: Frame, present: Iterable[Tracklet]) -> list[Crop]:
    """Pick two good ones a second of each newcomer, then ever fewer, and of whoever is in doubt."""
    crops = []
    for tracklet in present:
        seen = tracklet.last
        if _is_due(tracklet) and _is_good(seen, frame):
            crops.append(Crop(tracklet, seen, cut_out(frame.pixels, seen.box)))
        elif not tracklet.sighting and not tracklet.crops:
            _keep_if_best(tracklet, frame)
    return crops


def last_resorts(tracklets: Iterable[Tracklet]) -> list[Crop]:
    """The poor crops of those who can wait no longer for a good one."""
    crops = []
    for tracklet in tracklets:
        if (poor := tracklet.poor_crop) and tracklet.is_confirmed:
            patience_s = ID_AFTER_S if _is_upright(poor.seen) else _PATIENCE_S
            if tracklet.has_ended or tracklet.age_s >= patience_s:
                crops.append(Crop(tracklet, poor.seen, poor.pixels))
    return crops


def _is_due(tracklet: Tracklet) -> bool:
    if not tracklet.cropped:
        return tracklet.is_confirmed
    waited_s = tracklet.last.seconds - tracklet.cropped.seconds
    if tracklet.key is not None:
        pause_s = 0 if tracklet.doubted else min(_PAUSE * tracklet.age_s, _LONGEST_WITHOUT_CROP_S)
        return waited_s >= max(pause_s, _BETWEEN_CROPS_S)
    return waited_s >= _BETWEEN_FIRST_CROPS_S


def _is_usable(seen: Observation) -> bool:
    width, height = seen.box[2:] - seen.box[:2]
    return seen.score >= STARTS_A_TRACK and _MIN_HEIGHT <= height <= _MAX_ASPECT * width


def _is_upright(seen: Observation) -> bool:
    width, height = seen.box[2:] - seen.box[:2]
    return height >= _MIN_ASPECT * width


def _is_good(seen: Observation, frame: Frame) -> bool:
    is_inside = seen.box[0] >= _EDGE and seen.box[2] <= frame.size[0] - _EDGE
    is_whole = is_inside and _is_upright(seen) and not seen.stance.are_legs_hidden
    return _is_usable(seen) and is_whole and seen.covered <= MAX_COVERED


def _keep_if_best(tracklet: Tracklet, frame: Frame) -> None:
    seen = tracklet.last
    kept = tracklet.poor_crop
    is_best = not kept or _visible_area(seen) > _visible_area(kept.seen)
    if is_best and _is_usable(seen) and seen.covered <= _MAX_COVERED_IF_POOR:
        tracklet.poor_crop = PoorCrop(cut_out(frame.pixels, seen.box).copy(), seen)


def _visible_area(seen: Observation) -> float:
    return (seen.box[2:] - seen.box[:2]).prod() * (1 - seen.covered)

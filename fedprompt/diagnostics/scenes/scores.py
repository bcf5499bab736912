"""How well reported ids follow true people, on each camera and across them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import motrics

from fedprompt.diagnostics.scenes.mot_files import Box, FrameBoxes, Frames

_MIN_IOU = 0.5
_NOWHERE: Box = (0.0, 0.0, 0.0, 0.0)  # overlaps no box


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Of one camera, or of several together. The shares are in percent."""

    idf1: float
    id_precision: float
    id_recall: float
    hota: float
    detection_accuracy: float
    association_accuracy: float
    switches: int
    people: int
    true_people: int


@dataclass(frozen=True)
class SiteScores:
    """Each camera on its own, and all with one assignment of ids to people."""

    cameras: dict[str, Scores]
    overall: Scores


def score(truth: Frames, found: Frames) -> Scores:
    """Score one camera."""
    return _score_end_to_end([(truth, found)])


def score_site(cameras: Mapping[str, tuple[Frames, Frames]]) -> SiteScores:
    """Score each camera's truth and found boxes. An id means one person on every camera."""
    each = {name: score(*pair) for name, pair in cameras.items()}
    overall = _score_end_to_end(list(cameras.values()))
    # The step from one camera's last frame to the next one's first is no moment in time.
    switches = sum(scores.switches for scores in each.values())
    return SiteScores(each, replace(overall, switches=switches))


def _score_end_to_end(cameras: Sequence[tuple[Frames, Frames]]) -> Scores:
    true_frames: list[FrameBoxes] = []
    found_frames: list[FrameBoxes] = []
    for truth, found in cameras:
        for frame in sorted(truth.keys() | found.keys()):
            true_frames.append(truth.get(frame, {}))
            found_frames.append(found.get(frame, {}))
    result = motrics.evaluate(_packed(true_frames), _packed(found_frames), iou_threshold=_MIN_IOU)
    return Scores(
        idf1=100 * result.identity.idf1,
        id_precision=100 * result.identity.idp,
        id_recall=100 * result.identity.idr,
        hota=100 * result.hota.hota,
        detection_accuracy=100 * result.hota.deta,
        association_accuracy=100 * result.hota.assa,
        switches=result.clear.num_switches,
        people=_count_people(found_frames),
        true_people=_count_people(true_frames),
    )


def _packed(frames: Sequence[FrameBoxes]) -> motrics.Frames:
    """A box with no person is moved to where it counts, but matches nobody."""
    return motrics.Frames(
        ids=[list(boxes) for boxes in frames],
        boxes=[[box if id_ >= 0 else _NOWHERE for id_, box in boxes.items()] for boxes in frames],
    )


def _count_people(frames: Sequence[FrameBoxes]) -> int:
    return len({id_ for boxes in frames for id_ in boxes if id_ >= 0})

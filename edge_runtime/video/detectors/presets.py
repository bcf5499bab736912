"""The families of detectors: what each is fed, how it is read, and what its scores mean."""

import math
from dataclasses import dataclass, replace

from fedprompt.core.errors import FedPromptError
from fedprompt.core.images import IMAGENET_MEAN, IMAGENET_STD
from fedprompt.core.records import suggest
from fedprompt.edge_runtime.video.detectors import layouts


@dataclass(frozen=True, kw_only=True)
class Colours:
    """What a network takes for a pixel: (value / 255 - mean) / std, in this order of channels."""

    order: str = "rgb24"
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)


@dataclass(frozen=True, kw_only=True)
class Preset:
    """All that sets one family apart."""

    layout: layouts.Layout
    colours: Colours = Colours()
    max_stretch: float = math.inf  # of the frame, across or down. The rest is padded.
    is_tiled: bool = False  # a wide frame is seen as two tiles
    score: float = 0.5  # starts a track, on the model's own scale
    weak_share: float = 0.4  # of that score, which a box needs to carry a track on
    same_box_iou: float = 0.6
    min_height: float = 0  # of a box, in the input's pixels
    allows_bf16: bool = False  # if that was measured to leave its boxes as they are


_IMAGENET = Colours(mean=IMAGENET_MEAN, std=IMAGENET_STD)
_BGR_BYTES = Colours(order="bgr24", std=(1 / 255,) * 3)
# Chosen for Intel's person-detection-retail-0013. Its tiniest boxes are on the digits of clocks.
_SSD = Preset(
    layout=layouts.SsdRows(),
    colours=_BGR_BYTES,
    max_stretch=1.4,
    score=0.7,
    weak_share=0.2 / 0.7,
    same_box_iou=0.45,
    min_height=20,
    allows_bf16=True,
)
# Its score is a geometric mean, which lifts even the background to 0.4 or so.
_FASTESTDET = Preset(
    layout=layouts.CellMap(),
    colours=Colours(order="bgr24"),
    score=0.7,
    weak_share=0.8,
    same_box_iou=0.45,
)

PRESETS = {
    "ssd": _SSD,
    "fastestdet": _FASTESTDET,
    # Seen larger, posts and signs also score higher.
    "fastestdet-tiled": replace(_FASTESTDET, is_tiled=True, score=0.75),
    "yolov8": Preset(layout=layouts.Columns(), max_stretch=1),
    "yolov5": Preset(layout=layouts.ObjectnessRows(), max_stretch=1),
    "yolo-end-to-end": Preset(layout=layouts.RankedRows(), max_stretch=1),
    "yolox": Preset(layout=layouts.GridRows(), colours=_BGR_BYTES, max_stretch=1),
    "yolox-decoded": Preset(layout=layouts.ObjectnessRows(), colours=_BGR_BYTES, max_stretch=1),
    "yolox-legacy": Preset(layout=layouts.GridRows(), colours=_IMAGENET, max_stretch=1),
    "yolo-nas": Preset(layout=layouts.CornersAndScores(), max_stretch=1),
    "yolo-nas-end-to-end": Preset(
        layout=layouts.Labelled("pred_boxes", "pred_scores", "pred_classes"), max_stretch=1
    ),
    "detr": Preset(layout=layouts.SoftmaxLogits(), colours=_IMAGENET),
    "rf-detr": Preset(layout=layouts.SigmoidLogits(), colours=_IMAGENET),
    "rt-detr": Preset(layout=layouts.QueryRows()),
    "rt-detr-end-to-end": Preset(layout=layouts.RelativeRankedRows()),
    "rt-detr-logits": Preset(layout=layouts.SigmoidLogits()),
    "d-fine": Preset(layout=layouts.Labelled("boxes", "scores", "labels")),
}


def check_format(typed: str) -> str:
    """The format's name as `PRESETS` spells it."""
    name = typed.strip().lower().replace("_", "-")
    if name not in PRESETS:
        raise FedPromptError(f"Unknown detector format {typed!r}. {suggest(name, list(PRESETS))}")
    return name

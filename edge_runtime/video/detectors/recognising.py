"""Telling a detector's family and its class of people, where the file leaves no doubt."""

import logging
import re

import numpy as np

from fedprompt.core.architecture import Size
from fedprompt.core.errors import FedPromptError, brief_list
from fedprompt.edge_runtime.video.detectors.layouts import (
    Layout,
    SsdRows,
    boxes_and_classes,
    first,
    pyramids,
)
from fedprompt.edge_runtime.video.detectors.network import Network
from fedprompt.edge_runtime.video.detectors.presets import PRESETS
from fedprompt.formats.tensorfile import Tensors

log = logging.getLogger(__name__)

_MAX_QUERIES = 1000  # a head that gives a row for each cell has more, except on a tiny input
_ANCHORS_A_CELL = 3
_MAX_UNDECODED = 16  # no offset or logarithm reaches this, and a box in pixels does
_COCO_CLASSES = 80
_COCO_IDS = 91  # counted from 1 and with gaps, as in its annotations
_WORDS_FOR_PEOPLE = ("person", "pedestrian", "people", "human", "persons", "pedestrians")
_TASKS_WITH_BOXES = ("detect", "segment", "pose")


def choose_format(network: Network, outputs: Tensors, named: str | None) -> str:
    """The format that the user named, or else the certain one. `outputs` are of any picture."""
    task = network.metadata.get("task", "detect")
    if _is_from_ultralytics(network) and task not in _TASKS_WITH_BOXES:
        raise FedPromptError(
            f"{network.path} is for the task {task!r}, which gives no upright boxes. "
            f"Export a model for one of: {', '.join(_TASKS_WITH_BOXES)}."
        )
    fitting = [name for name, p in PRESETS.items() if p.layout.fits(outputs, network.size)]
    shapes = brief_list([f"{name} {[1, *output.shape]}" for name, output in outputs.items()])
    if not fitting:
        raise FedPromptError(
            f"{network.path} has outputs of an unknown layout: {shapes}. "
            "Export it in one of the formats of docs/reference/detectors.md."
        )
    likely = [name for name in fitting if _gives_sane_boxes(name, outputs, network.size)] or fitting
    chosen = named or _recognise(network, outputs, fitting)
    if named in fitting and named not in likely:
        log.warning(
            "Read as %s, the boxes of %s do not fit its input. Try --detector-format with: %s.",
            *(named, network.path, ", ".join(likely)),
        )
    if chosen in fitting:
        return chosen
    if named:
        cause = f"{network.path} cannot be in the format {named}, as its outputs are {shapes}"
    else:
        cause = f"Cannot tell the family of {network.path} from its outputs, {shapes}"
    raise FedPromptError(
        f"{cause}. Give --detector-format with one of: {', '.join(likely)} "
        "(docs/reference/detectors.md)."
    )


def choose_person_class(
    network: Network, layout: Layout, outputs: Tensors, given: int | None
) -> int:
    """The class that the user gave, or else the one that the file or its family calls people."""
    # Ultralytics writes the names as a Python dict.
    listed = re.findall(r"""(\d+)["']?: *["'](.*?)["'] *[,}]""", network.metadata.get("names", ""))
    names = {name.strip().lower(): int(index) for index, name in listed}
    classes = min(filter(None, [layout.classes(outputs), len(listed)]), default=None)
    person = given
    if person is None and isinstance(layout, SsdRows):
        person = layout.person_class(outputs)
    elif person is None:
        person = _usual_person_class(network, classes, names)
    if person < 0 or (classes is not None and person >= classes):
        raise FedPromptError(f"{network.path} has no class {person}. Give another --person-class.")
    return person


def _usual_person_class(network: Network, classes: int | None, names: dict[str, int]) -> int:
    for word in _WORDS_FOR_PEOPLE:
        if word in names:
            return names[word]
    if classes == _COCO_IDS and not names:
        return 1
    if names or classes not in (1, _COCO_CLASSES, None):
        log.warning(
            "%s does not say which of its classes is people, so class 0 is taken. "
            "Give --person-class to settle it.",
            network.path,
        )
    return 0


def _gives_sane_boxes(format: str, outputs: Tensors, size: Size) -> bool:
    """Shares that are taken for pixels give specks, and pixels taken for shares give giants."""
    corners, _ = PRESETS[format].layout.read(outputs, size, 0)
    return bool(_MAX_UNDECODED < np.abs(corners).max(initial=0) < _MAX_UNDECODED * max(size))


def _is_from_ultralytics(network: Network) -> bool:
    return network.metadata.get("author") == "Ultralytics"


def _recognise(network: Network, outputs: Tensors, fitting: list[str]) -> str | None:
    for unmistakable in ("d-fine", "yolo-nas-end-to-end", "ssd"):
        if unmistakable in fitting:
            return unmistakable
    if "detr" in fitting:
        return _recognise_pair(network, outputs)
    table = first(outputs)
    if "fastestdet" in fitting:
        is_certain = len(outputs) == 1 and _are_shares(table[0]) and _are_shares(table[5:])
        return "fastestdet" if is_certain else None
    if _is_from_ultralytics(network) and _says_end_to_end(network.metadata):
        is_rt_detr = network.metadata.get("head") == "RTDETRDecoder"
        if not is_rt_detr and not _are_relative(table[:, :4]):
            return "yolo-end-to-end"
    matches = [name for name, is_match in _signs(table, network.size).items() if is_match]
    return matches[0] if len(matches) == 1 else None


def _says_end_to_end(metadata: dict[str, str]) -> bool:
    return metadata.get("end2end") == "True" or "'nms': True" in metadata.get("args", "")


def _signs(table: np.ndarray, size: Size) -> dict[str, bool]:
    """For each family that has one table, whether the values are as only it gives them."""
    rows, columns = table.shape
    boxes = table[:, :4]
    are_relative = _are_relative(boxes)
    if columns == 5:  # as `export-detector` writes it
        return {"rt-detr": are_relative or not boxes.any()}
    has_row_a_cell = rows in pyramids(size)
    has_row_an_anchor = rows / _ANCHORS_A_CELL in pyramids(size)
    is_dense = has_row_a_cell or has_row_an_anchor or rows > _MAX_QUERIES
    has_queries = rows <= _MAX_QUERIES and are_relative and _are_shares(boxes)
    has_labels = _are_shares(table[:, 4]) and _are_whole(table[:, 5])
    has_objectness = rows > columns and _are_shares(table[:, 4:6])
    has_scores_only = _are_shares(table[:, 4:])
    # Decoded YOLOX has a row a cell too, and takes other colours. YOLOv6 has no real objectness.
    may_be_yolox = has_row_a_cell and not (table[:, 4] == 1).all()
    # The YOLOX models of ByteTrack, which have one class, take other colours than the rest.
    may_be_legacy = columns == 6
    is_undecoded = has_row_a_cell and are_relative and not _are_shares(boxes)
    return {
        "yolov8": 5 <= rows < columns and _has_centred_columns(table),
        "yolov5": is_dense and has_objectness and not are_relative and not may_be_yolox,
        "yolox": is_undecoded and has_scores_only and not may_be_legacy,
        "yolo-end-to-end": (
            not is_dense and has_labels and not are_relative and (columns == 6 or rows > columns)
        ),
        "rt-detr-end-to-end": has_queries and has_labels and columns == 6,
        "rt-detr": has_queries and has_scores_only and not (has_labels and columns == 6),
    }


def _has_centred_columns(table: np.ndarray) -> bool:
    boxes = table[:4].T
    are_corners = bool((boxes[:, 2:] > boxes[:, :2]).all())
    return _are_shares(table[4]) and not _are_relative(boxes) and not are_corners


def _recognise_pair(network: Network, outputs: Tensors) -> str | None:
    boxes, by_class = boxes_and_classes(outputs)
    if not _are_relative(boxes):
        # DAMO-YOLO gives the same two the other way round, and takes other colours.
        is_certain = boxes is first(outputs) and _are_shares(by_class)
        return "yolo-nas" if is_certain else None
    if {"dets", "labels"} <= outputs.keys():
        return "rf-detr"
    if network.has_part("enc_score_head"):
        return "rt-detr-logits"
    # Deformable, Conditional, DAB- and LW-DETR, which are fed and read as RF-DETR is.
    if network.has_part("ref_point_head") or network.has_part("level_embed"):
        return "rf-detr"
    # With a softmax, "no object" wins on a picture of nothing. With sigmoids, no class does.
    finds_no_object = (by_class.argmax(1) == by_class.shape[1] - 1) & (by_class[:, -1] > 0)
    if network.has_part("class_labels_classifier") or finds_no_object.mean() > 0.9:
        return "detr"
    by_count = {_COCO_IDS + 1: "detr", _COCO_IDS: "rf-detr", _COCO_CLASSES: "rt-detr-logits"}
    return by_count.get(by_class.shape[1])


def _are_shares(values: np.ndarray) -> bool:
    """From 0 to 1, but for rounding."""
    return bool(((values > -0.01) & (values < 1.01)).all())


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())


def _are_relative(boxes: np.ndarray) -> bool:
    """RF-DETR's can be larger than the picture, and those in pixels are much larger."""
    return bool(boxes.any() and np.abs(boxes).max() <= _MAX_UNDECODED)

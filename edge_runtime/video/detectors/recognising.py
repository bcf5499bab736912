"""Telling a detector's family and its class of people, where the file leaves no doubt."""

import logging
import re

import numpy as np

from fedprompt.core.architecture import Size
from fedprompt.core.errors import FedPromptError, brief_list
from fedprompt.core.tensorfile import Tensors
from fedprompt.edge_runtime.video.detectors.layouts import boxes_and_classes, first, pyramids
from fedprompt.edge_runtime.video.detectors.network import Network
from fedprompt.edge_runtime.video.detectors.presets import FORMAT_KEY, PRESETS, check_format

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
            "Export it in one of the formats of docs/detectors.md."
        )
    chosen = named or _recognise(network, outputs, fitting)
    if chosen in fitting:
        return chosen
    if named:
        cause = f"{network.path} cannot be in the format {named}, as its outputs are {shapes}"
    else:
        cause = f"Cannot tell the family of {network.path} from its outputs, {shapes}"
    raise FedPromptError(
        f"{cause}. Give --detector-format with one of: {', '.join(fitting)} (docs/detectors.md)."
    )


def choose_person_class(network: Network, classes: int | None, given: int | None) -> int:
    """`classes` is how many the outputs have room for, if they tell."""
    # Ultralytics writes the names as a Python dict.
    listed = re.findall(r"""(\d+)["']?: *["'](.*?)["'] *[,}]""", network.metadata.get("names", ""))
    names = {name.strip().lower(): int(index) for index, name in listed}
    classes = min(filter(None, [classes, len(listed)]), default=None)
    person = given if given is not None else _usual_person_class(network, classes, names)
    if person < 0 or (classes is not None and person >= classes):
        raise FedPromptError(f"{network.path} has no class {person}. Give another --person-class.")
    return person


def _usual_person_class(network: Network, classes: int | None, names: dict[str, int]) -> int:
    for word in _WORDS_FOR_PEOPLE:
        if word in names:
            return names[word]
    if classes == _COCO_IDS and not names:
        return 1
    if classes != 1 and (names or classes not in (_COCO_CLASSES, None)):
        log.warning(
            "%s does not say which of its classes is people, so class 0 is taken. "
            "Give --person-class to settle it.",
            network.path,
        )
    return 0


def _is_from_ultralytics(network: Network) -> bool:
    return network.metadata.get("author") == "Ultralytics"


def _recognise(network: Network, outputs: Tensors, fitting: list[str]) -> str | None:
    if FORMAT_KEY in network.metadata:
        return check_format(network.metadata[FORMAT_KEY])
    for by_names in ("d-fine", "yolo-nas-end-to-end"):
        if by_names in fitting:
            return by_names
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
    are_pixels = bool(np.abs(boxes).max() > _MAX_UNDECODED)
    has_scores = _are_shares(table[:, 4])
    has_labels = columns >= 6 and _are_whole(table[:, 5])
    has_objectness = columns >= 6 and _are_shares(table[:, 4:6])
    has_row_a_cell = rows in pyramids(size)
    has_row_an_anchor = rows / _ANCHORS_A_CELL in pyramids(size)
    has_queries = rows <= _MAX_QUERIES and not has_row_a_cell and not has_row_an_anchor
    is_ranked = has_queries and has_scores and has_labels and (columns == 6 or rows > columns)
    is_yolov6 = has_row_a_cell and bool((table[:, 4] == 1).all())  # it has no objectness
    return {
        "yolov8": 5 <= rows < columns and _has_centred_columns(table),
        "yolov5": (has_row_an_anchor or is_yolov6) and has_objectness and are_pixels,
        "yolox": has_row_a_cell and _are_undecoded(boxes) and _are_shares(table[:, 4:]),
        "yolo-end-to-end": is_ranked and not are_relative,
        "rt-detr-end-to-end": is_ranked and are_relative and columns == 6,
        "rt-detr": has_queries
        and are_relative
        and _are_shares(table[:, 4:])
        and not (is_ranked and columns == 6),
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


def _are_undecoded(boxes: np.ndarray) -> bool:
    return _are_relative(boxes) and not _are_shares(boxes)

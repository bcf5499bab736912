"""The outputs of common person detectors. Shapes: N candidates, C classes."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np

from fedprompt.core.vectors import softmax

Layout: TypeAlias = Literal["yolov8", "yolov5", "end-to-end", "rt-detr", "detr", "labelled"]

_MAX_QUERIES = 1000  # a YOLO head has several thousand anchors
_COCO_91, _COCO_91_AND_NONE = 91, 92


def layout_of(outputs: Mapping[str, np.ndarray]) -> Layout | None:
    shapes = [output.shape for output in outputs.values()]
    if {"labels", "boxes", "scores"} <= outputs.keys():
        return "labelled"
    if _detr_pair(outputs):
        return "detr"
    if len(shapes[0]) != 3 or min(shapes[0][1:]) < 5:
        return None
    _, rows, columns = shapes[0]
    if columns == 6 and rows <= _MAX_QUERIES:
        return "end-to-end"
    if rows < columns:
        return "yolov8"
    return "yolov5" if rows > _MAX_QUERIES else "rt-detr"


def counts_coco_from_one(outputs: Mapping[str, np.ndarray]) -> bool:
    """DETR and RF-DETR do, and they also take images normalised as for ImageNet."""
    pair = _detr_pair(outputs)
    return pair is not None and pair[0].shape[-1] in (_COCO_91, _COCO_91_AND_NONE)


def people_of(
    outputs: Mapping[str, np.ndarray], layout: Layout, person: int, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Corners (N, 4) in pixels of the input, whose `size` is height and width, and scores."""
    rows, pixels = next(iter(outputs.values()))[0], np.array(size[::-1] * 2)
    if layout == "yolov8":  # (4 + C, N)
        return _corners(rows[:4].T), rows[4 + person]
    if layout == "yolov5":  # (N, 5 + C), with a score for any object
        return _corners(rows[:, :4]), rows[:, 4] * rows[:, 5 + person]
    if layout == "end-to-end":  # (N, 6): corners, score, class
        is_relative = np.abs(rows[:, :4]).max() <= 2  # as Ultralytics' RT-DETR, with centres
        corners = _corners(rows[:, :4]) * pixels if is_relative else rows[:, :4]
        return corners, rows[:, 4] * (rows[:, 5] == person)
    if layout == "rt-detr":  # (N, 4 + C)
        return _corners(rows[:, :4]) * pixels, rows[:, 4 + person]
    if layout == "labelled":
        return outputs["boxes"][0], outputs["scores"][0] * (outputs["labels"][0] == person)
    pair = _detr_pair(outputs)
    assert pair
    logits, centred = pair
    if logits.shape[-1] == _COCO_91_AND_NONE:
        return _corners(centred) * pixels, softmax(logits)[:, person]
    return _corners(centred) * pixels, (1 + np.tanh(logits[:, person] / 2)) / 2


def _detr_pair(outputs: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray] | None:
    """Logits (N, C) and boxes (N, 4)."""
    two = sorted(list(outputs.items())[:2], key=lambda item: "box" in item[0] or item[0] == "dets")
    if len(two) == 2 and all(output.ndim == 3 for _, output in two):
        for logits, boxes in ((two[0][1], two[1][1]), (two[1][1], two[0][1])):
            if boxes.shape == (*logits.shape[:2], 4):
                return logits[0], boxes[0]
    return None


def _corners(centred: np.ndarray) -> np.ndarray:
    centres, halves = centred[:, :2], centred[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves])

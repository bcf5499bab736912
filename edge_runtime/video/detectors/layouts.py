"""How detectors lay out their outputs. Shapes are of one image: N candidates, C classes."""

from abc import ABC, abstractmethod
from functools import cache
from typing import TypeAlias

import numpy as np

from fedprompt.core.architecture import Size
from fedprompt.core.vectors import logistic, softmax
from fedprompt.formats.tensorfile import Tensors

Candidates: TypeAlias = tuple[np.ndarray, np.ndarray]  # corners (N, 4), and scores (N,)

# The strides of the feature pyramids that YOLO models are published with.
_PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (4, 8, 16, 32, 64), (16, 32))
_FASTESTDET_STRIDE = 16


class Layout(ABC):
    """Reads one arrangement of outputs. `size` is always the input's height and width."""

    is_ranked = False  # its rows may come in the order of their scores, which near ties can change

    @abstractmethod
    def fits(self, outputs: Tensors, size: Size) -> bool:
        """Whether the shapes allow it. That does not make it the right one."""

    def read(self, outputs: Tensors, size: Size, person: int) -> Candidates:
        """Every candidate, in the input's pixels, with its score for the class `person`."""
        # Areas and exponentials overflow in float16.
        widened = {name: np.asarray(output, np.float32) for name, output in outputs.items()}
        with np.errstate(all="ignore"):  # what is not finite is dropped later
            return self._decode(widened, size, person)

    def classes(self, outputs: Tensors) -> int | None:
        """How many there can be at most, if the shapes tell."""
        return None

    @abstractmethod
    def _decode(self, outputs: Tensors, size: Size, person: int) -> Candidates: ...


class Columns(Layout):
    """(4 + C, N): centre and size in pixels, and scores. Keypoints or mask weights may follow."""

    def fits(self, outputs: Tensors, size: Size) -> bool:
        table = first(outputs)
        return table.ndim == 2 and 5 <= table.shape[0] < table.shape[1]

    def _decode(self, outputs: Tensors, size: Size, person: int) -> Candidates:
        table = first(outputs)
        return _corners(table[:4].T), table[4 + person]

    def classes(self, outputs: Tensors) -> int:
        return len(first(outputs)) - 4


class ObjectnessRows(Layout):
    """(N, 5 + C): centre and size in pixels, a score for any object, and one for each class."""

    def fits(self, outputs: Tensors, size: Size) -> bool:
        return _has_rows(outputs, 6)

    def _decode(self, outputs: Tensors, size: Size, person: int) -> Candidates:
        rows = first(outputs)
        return _corners(self._centred(rows, size)), rows[:, 4] * rows[:, 5 + person]

    def classes(self, outputs: Tensors) -> int:
        return first(outputs).shape[1] - 5

    def _centred(self, rows: np.ndarray, size: Size) -> np.ndarray:
        return rows[:, :4]


class GridRows(ObjectnessRows):
    """The same, but a box is an offset from its cell and the logarithm of a size, in strides."""

    def fits(self, outputs: Tensors, size: Size) -> bool:
        return super().fits(outputs, size) and len(first(outputs)) in pyramids(size)

    def _centred(self, rows: np.ndarray, size: Size) -> np.ndarray:
        cells = pyramids(size)[len(rows)]
        return np.hstack([rows[:, :2] + cells[:, :2], np.exp(rows[:, 2:4])]) * cells[:, 2:]


class RankedRows(Layout):
    """(N, 6): corners in pixels, a score and a class. Keypoints or mask weights may follow."""

    is_ranked = True

    def fits(self, outputs: Tensors, size: Size) -> bool:
        return _has_rows(outputs, 6)

    def _decode(self, outputs: Tensors, size: Size, person: int) -> Candidates:
        rows = first(outputs)
        return self._corners(rows[:, :4], size), rows[:, 4] * (rows[:, 5] == person)

    def _corners(self, boxes: np.ndarray, size: Size) -> np.ndarray:
        return boxes


class RelativeRankedRows(RankedRows):
    """The same, but a box is a centre and a size, as shares of the input."""

    def _corners(self, boxes: np.ndarray, size: Size) -> np.ndarray:
        return _corners_of_shares(boxes, size)


class QueryRows(Layout):
    """(N, 4 + C): centre and size as shares of the input, and scores."""

    is_ranked = True

    def fits(self, outputs: Tensors, size: Size) -> bool:
        return _has_rows(outputs, 5)

    def _decode(self, outputs: Tensors, size: Size, person: int) -> Candidates:
        rows = first(outputs)
        return _corners_of_shares(rows[:, :4], size), rows[:, 4 + person]

    def classes(self, outputs: Tensors) -> int:
        return first(outputs).shape[1] - 4


class SsdRows(Layout):
    """(1, N, 7): an image's number, a class, a score, and corners as shares of the input."""

    def fits(self, outputs: Tensors, size: Size) -> bool:
        return first(outputs).ndim == 3 and first(outputs).shape[::2] == (1, 7)

    def _decode(self, outputs: Tensors, size: Size, person: int) -> Candidates:
        (rows,) = first(outputs)
        return (rows.T[3:] * np.tile(size[::-1], 2)[:, None]).T, rows[:, 2] * (rows[:, 1] == person)

    def person_class(self, outputs: Tensors) -> int:
        """Class 0 is the background, except in a model that has no other class."""
        (rows,) = first(outputs)
        return 0 if rows[:, 2].all() and not rows[:, 1].any() else 1


class _Pair(Layout):
    """Two outputs: boxes (N, 4), and a number for each class (N, C)."""

    def fits(self, outputs: Tensors, size: Size) -> bool:
        if len(outputs) < 2:
            return False
        boxes, by_class = boxes_and_classes(outputs)
        return by_class.ndim == 2 and boxes.shape == (len(by_class), 4)

    def classes(self, outputs: Tensors) -> int:
        return boxes_and_classes(outputs)[1].shape[1]


class SigmoidLogits(_Pair):
    """Centre and size as shares of the input, and a logit for each class."""

    is_ranked = True

    def _decode(self, outputs: Tensors, size: Size, person: int) -> Candidates:
        boxes, logits = boxes_and_classes(outputs)
        return _corners_of_shares(boxes, size), logistic(logits[:, person])


class SoftmaxLogits(_Pair):
    """The same, but the classes compete, with each other and with a last one for "no object"."""

    def _decode(self, outputs: Tensors, size: Size, person: int) -> Candidates:
        boxes, logits = boxes_and_classes(outputs)
        return _corners_of_shares(boxes, size), softmax(logits)[:, person]

    def classes(self, outputs: Tensors) -> int:
        return super().classes(outputs) - 1


class CornersAndScores(_Pair):
    """Corners in pixels, and a score for each class."""

    def _decode(self, outputs: Tensors, size: Size, person: int) -> Candidates:
        corners, scores = boxes_and_classes(outputs)
        return corners, scores[:, person]


class Labelled(Layout):
    """Outputs whose names end as given: corners in pixels (N, 4), scores (N,) and classes (N,)."""

    is_ranked = True

    def __init__(self, corners: str, scores: str, labels: str) -> None:
        self._endings = (corners, scores, labels)

    def fits(self, outputs: Tensors, size: Size) -> bool:
        if len(named := self._named(outputs)) != len(self._endings):
            return False
        corners, scores, labels = named
        return scores.ndim == 1 and labels.shape == scores.shape and corners.shape[1:] == (4,)

    def _decode(self, outputs: Tensors, size: Size, person: int) -> Candidates:
        corners, scores, labels = self._named(outputs)
        return corners, scores * (labels == person)

    def _named(self, outputs: Tensors) -> list[np.ndarray]:
        return [outputs[name] for end in self._endings for name in outputs if name.endswith(end)]


class CellMap(Layout):
    """(5 + C, H / 16, W / 16): objectness, offsets before tanh, sizes before a sigmoid, classes."""

    def fits(self, outputs: Tensors, size: Size) -> bool:
        cells = first(outputs)
        grid = tuple(side // _FASTESTDET_STRIDE for side in size)
        return cells.shape[1:] == grid and len(cells) >= 6

    def _decode(self, outputs: Tensors, size: Size, person: int) -> Candidates:
        cells = first(outputs)
        places = _cells(size, _FASTESTDET_STRIDE)[:, :2]
        table = cells.reshape(len(cells), -1)
        centres = (places + np.tanh(table[1:3].T)) * _FASTESTDET_STRIDE
        sizes = logistic(table[3:5].T) * size[::-1]
        return _corners(np.hstack([centres, sizes])), table[0] ** 0.6 * table[5 + person] ** 0.4

    def classes(self, outputs: Tensors) -> int:
        return len(first(outputs)) - 5


def first(outputs: Tensors) -> np.ndarray:
    return next(iter(outputs.values()))


def boxes_and_classes(outputs: Tensors) -> tuple[np.ndarray, np.ndarray]:
    """The first two outputs. With four classes their shapes are alike, so names count next."""

    def is_like_boxes(name: str) -> tuple[bool, bool]:
        return outputs[name].shape[-1:] == (4,), "box" in name or name == "dets"

    boxes, by_class = sorted(list(outputs)[:2], key=is_like_boxes, reverse=True)
    return outputs[boxes], outputs[by_class]


@cache
def pyramids(size: Size) -> dict[int, np.ndarray]:
    """The cells of each pyramid on such an input, by how many they are."""
    each = [np.vstack([_cells(size, stride) for stride in strides]) for strides in _PYRAMIDS]
    return {len(cells): cells for cells in each}


@cache
def _cells(size: Size, stride: int) -> np.ndarray:
    """(N, 3): column, row and stride, row by row."""
    rows, columns = np.indices([side // stride for side in size], np.float32).reshape(2, -1)
    return np.column_stack([columns, rows, np.full_like(rows, stride)])


def _has_rows(outputs: Tensors, least_width: int) -> bool:
    return first(outputs).ndim == 2 and first(outputs).shape[1] >= least_width


def _corners(centred: np.ndarray) -> np.ndarray:
    centres = centred[:, :2]
    halves = centred[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves])


def _corners_of_shares(centred: np.ndarray, size: Size) -> np.ndarray:
    return _corners(centred) * np.tile(size[::-1], 2)

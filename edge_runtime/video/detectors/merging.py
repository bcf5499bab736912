"""One box for each person. A row is left, top, right, bottom and score."""

import numpy as np

_MAX_CANDIDATES = 1000
_SAME_PERSON_IOU = 0.5  # within the strip that two tiles share


def suppress(rows: np.ndarray, same_box_iou: float) -> np.ndarray:
    """Non-maximum suppression. The best row comes first."""
    rows = rows[np.argsort(-rows[:, 4], kind="stable")[:_MAX_CANDIDATES]]
    hides = np.triu(iou(rows, rows) > same_box_iou, 1)
    is_kept = np.ones(len(rows), bool)
    for index in np.flatnonzero(hides.any(1)):
        if is_kept[index]:
            is_kept &= ~hides[index]
    return rows[is_kept]


def join_tiles(left: np.ndarray, right: np.ndarray, start: int, end: int) -> np.ndarray:
    """The rows of two tiles that share the columns from `start` to `end`.

    Two boxes that agree there are one person, of whom either tile may have seen only a part.
    """
    lowest = (start, -np.inf, start, -np.inf)
    highest = (end, np.inf, end, np.inf)
    agreement = iou(left[:, :4].clip(lowest, highest), right[:, :4].clip(lowest, highest))
    # Each tile speaks for its own half of the frame, where it sees more around a person.
    middle = (start + end) / 2
    keeps_left = left[:, [0, 2]].mean(1) <= middle
    keeps_right = right[:, [0, 2]].mean(1) >= middle
    joined = []
    while agreement.max(initial=0) > _SAME_PERSON_IOU:
        one, other = np.unravel_index(agreement.argmax(), agreement.shape)
        _, top, _, bottom, score = max(left[one], right[other], key=lambda row: row[4])
        joined.append([left[one, 0], top, right[other, 2], bottom, score])
        agreement[one] = agreement[:, other] = 0
        keeps_left[one] = keeps_right[other] = False
    return np.vstack([left[keeps_left], right[keeps_right], *joined])


def iou(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union, for each of some with each of the others."""
    starts = np.maximum(some[:, None, :2], others[None, :, :2])
    ends = np.minimum(some[:, None, 2:4], others[None, :, 2:4])
    shared = (ends - starts).clip(0).prod(2)
    either = _areas(some)[:, None] + _areas(others) - shared
    return shared / np.maximum(either, 1e-9)


def _areas(rows: np.ndarray) -> np.ndarray:
    return (rows[:, 2:4] - rows[:, :2]).prod(1)

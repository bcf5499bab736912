"""One box for each person. A row is left, top, right, bottom and score."""

import numpy as np

_MAX_CANDIDATES = 1000
_SAME_PERSON_IOU = 0.5  # within the strip that two tiles share


def suppress(rows: np.ndarray, same_box_iou: float) -> np.ndarray:
    """Non-maximum suppression. The best row comes first."""
    rows = rows[np.argsort(-rows[:, 4], kind="stable")[:_MAX_CANDIDATES]]
    kept = [rows[:0]]
    while len(rows):  # each person has dozens of rows, so this compares few of all the pairs
        best, rows = rows[:1], rows[1:]
        kept.append(best)
        rows = rows[iou(best, rows)[0] <= same_box_iou]
    return np.concatenate(kept)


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
    left, top, right, bottom = some.T[:4, :, None]
    lefts, tops, rights, bottoms = others.T[:4]
    across = np.maximum(np.minimum(right, rights) - np.maximum(left, lefts), 0)
    down = np.maximum(np.minimum(bottom, bottoms) - np.maximum(top, tops), 0)
    shared = across * down
    either = (right - left) * (bottom - top) + (rights - lefts) * (bottoms - tops) - shared
    return shared / np.maximum(either, 1e-9)

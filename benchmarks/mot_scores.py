"""IDF1 (Ristani et al. 2016) and the id switches of CLEAR MOT, at an IoU of 0.5."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

_MIN_IOU = 0.5

Frames = dict[int, dict[int, np.ndarray]]  # by frame and id: left, top, right, bottom


@dataclass(frozen=True)
class Scores:
    """How well ids follow people."""

    idf1: float  # from 0 to 100
    switches: int
    ids: int


def read_boxes(path: Path) -> Frames:
    """A box without an id gets one of its own, below 0, so it counts against both scores."""
    frames: Frames = defaultdict(dict)
    for line, row in enumerate(np.loadtxt(path, delimiter=",", ndmin=2), 1):
        start = row[2:4] - 1
        number = int(row[1]) if row[1] >= 0 else -line
        frames[int(row[0])][number] = np.hstack([start, start + row[4:6]])
    return frames


def iou(first: np.ndarray, second: np.ndarray) -> float:
    shared = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0).prod()
    return shared / ((first[2:] - first[:2]).prod() + (second[2:] - second[:2]).prod() - shared)


def score(truth: Frames, found: Frames, frames: range) -> Scores:
    together = Counter[tuple[int, int]]()
    last_id: dict[int, int] = {}
    switches = 0
    for frame in frames:
        overlaps = {
            (person, number): overlap
            for person, true_box in truth[frame].items()
            for number, box in found[frame].items()
            if (overlap := iou(true_box, box)) >= _MIN_IOU
        }
        together.update(overlaps.keys())
        # A pair that still overlaps stays a pair, whatever else is closer.
        weights = {
            (p, n): value + 100 * (last_id.get(p) == n) for (p, n), value in overlaps.items()
        }
        for person, number in _best_pairs(weights):
            switches += last_id.get(person, number) != number
            last_id[person] = number
    boxes = sum(len(truth[frame]) + len(found[frame]) for frame in frames)
    matched = sum(together[pair] for pair in _best_pairs(together))
    ids = {number for frame in frames for number in found[frame] if number >= 0}
    return Scores(200 * matched / boxes, switches, len(ids))


def _best_pairs(weights: dict[tuple[int, int], float]) -> list[tuple[int, int]]:
    rows = list({row for row, _ in weights})
    columns = list({column for _, column in weights})
    table = np.array([[weights.get((r, c), 0) for c in columns] for r in rows], ndmin=2)
    chosen = zip(*linear_sum_assignment(table, maximize=True), strict=True)
    return [(rows[r], columns[c]) for r, c in chosen if table[r, c]]

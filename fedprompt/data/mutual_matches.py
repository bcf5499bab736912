"""Mutual nearest neighbours between cameras."""

from itertools import combinations

import numpy as np

_MARGIN = 0.05  # in cosine, by which a match must lead the next candidate


def mutual_matches(vectors: np.ndarray, cameras: np.ndarray) -> list[tuple[int, int]]:
    """Rows that are each other's clear first choice between two cameras, the most alike first."""
    sides = [np.flatnonzero(cameras == camera) for camera in np.unique(cameras)]
    found = []
    for rows, columns in combinations(sides, 2):
        if min(len(rows), len(columns)) < 2:
            continue  # a choice among one says nothing
        cosines = vectors[rows] @ vectors[columns].T
        runners_up = np.maximum(np.sort(cosines, 1)[:, -2:-1], np.sort(cosines, 0)[-2:-1])
        for row, column in np.argwhere(cosines > runners_up + _MARGIN):
            found.append((-cosines[row, column], int(rows[row]), int(columns[column])))
    return [(first, second) for _, first, second in sorted(found)]

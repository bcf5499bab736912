"""Points, lines and polygons on a picture, whose y grows downwards."""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from math import hypot
from typing import TypeAlias

import numpy as np

Point: TypeAlias = tuple[float, float]
Shape: TypeAlias = tuple[Point, ...]

_GRID = (np.arange(8) + 0.5) / 8  # where a box is sampled, each way


def side(line: Sequence[Point], point: Point) -> float:
    """Above 0 on the right hand of someone who goes from the line's first point to its second."""
    (x1, y1), (x2, y2) = line
    return (x2 - x1) * (point[1] - y1) - (y2 - y1) * (point[0] - x1)


def crossing(line: Sequence[Point], start: Point, end: Point) -> int:
    """1 for a step across it to its right hand, -1 to its left, and 0 for any other."""
    way = (side(line, end) > 0) - (side(line, start) > 0)
    is_between_ends = side((start, end), line[0]) * side((start, end), line[1]) <= 0
    return way if is_between_ends else 0


def distance(line: Sequence[Point], point: Point) -> float:
    """To the nearest place between its ends."""
    (x1, y1), (x2, y2) = line
    across, down = x2 - x1, y2 - y1
    along = ((point[0] - x1) * across + (point[1] - y1) * down) / (across**2 + down**2 or 1)
    along = min(max(along, 0), 1)
    return hypot(x1 + along * across - point[0], y1 + along * down - point[1])


def edges(polygon: Shape) -> Iterator[tuple[Point, Point]]:
    return pairwise((*polygon, polygon[0]))


def contains(polygon: Shape, point: Point) -> bool:
    return bool(_contains(polygon, *point))


def shares_covered(corners: np.ndarray, polygons: Sequence[Shape]) -> np.ndarray:
    """Of each box of left, top, right and bottom, the share that lies in any of them."""
    left, top, right, bottom = corners.T[:, :, None, None]
    x = left + (right - left) * _GRID[None, :]
    y = top + (bottom - top) * _GRID[:, None]
    covered = np.array([_contains(polygon, x, y) for polygon in polygons])  # (polygons, n, 8, 8)
    return covered.any(0).mean((1, 2))


def area(polygon: Shape) -> float:
    return abs(sum(side(edge, polygon[0]) for edge in edges(polygon))) / 2


def crosses_itself(polygon: Shape) -> bool:
    return any(
        side(one, other[0]) * side(one, other[1]) < 0
        and side(other, one[0]) * side(other, one[1]) < 0
        for one, other in combinations(edges(polygon), 2)
    )


def _contains(polygon: Shape, x: float | np.ndarray, y: float | np.ndarray) -> bool | np.ndarray:
    """Whether a ray to the right meets an odd number of edges."""
    is_inside: bool | np.ndarray = False
    for (x1, y1), (x2, y2) in edges(polygon):
        if y1 != y2:
            is_level = (y1 > y) != (y2 > y)
            is_inside = is_inside ^ (is_level & (x < x1 + (y - y1) * (x2 - x1) / (y2 - y1)))
    return is_inside

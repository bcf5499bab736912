"""Interpolating a recording's tracks: gaps are filled, and stray boxes put in line."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from heapq import heappop, heappush

import numpy as np

_LONGEST_GAP_S = 3.0
_REACH_S = 0.35  # either side of a box, within which a walk counts as straight
_STRAY_BEYOND = 0.1  # of the box's width or height, at any edge
_IN_LINE_WITHIN = 0.02  # likewise
_LEAST_FOR_A_LINE = 4  # boxes


@dataclass(frozen=True)
class Row:
    """One track's box in one frame."""

    frame: int
    track: int
    seconds: float
    box: np.ndarray  # left, top, width, height


def interpolated(rows: Iterable[Row]) -> Iterator[Row]:
    """Give the rows in order of frames, as they come. Only a few seconds of them are held."""
    nearby = defaultdict[int, list[Row]](list)  # by track
    waiting: list[tuple[int, int, Row]] = []
    for row in rows:
        while waiting and waiting[0][2].seconds < row.seconds - _LONGEST_GAP_S - _REACH_S:
            yield _in_line(heappop(waiting)[2], nearby)
        own = nearby[row.track]
        if own and row.seconds < own[-1].seconds:  # a damaged file's times may step back
            row = replace(row, seconds=own[-1].seconds)
        for new in [*(_between(own[-1], row) if own else ()), row]:
            own.append(new)
            heappush(waiting, (new.frame, new.track, new))
    while waiting:
        yield _in_line(heappop(waiting)[2], nearby)


def _between(before: Row, after: Row) -> Iterator[Row]:
    if not 0 < after.seconds - before.seconds <= _LONGEST_GAP_S:
        return
    for frame in range(before.frame + 1, after.frame):
        share = (frame - before.frame) / (after.frame - before.frame)
        seconds = before.seconds + share * (after.seconds - before.seconds)
        yield Row(frame, after.track, seconds, before.box + share * (after.box - before.box))


def _in_line(row: Row, nearby: dict[int, list[Row]]) -> Row:
    """As it was detected, unless it strays from the line through its neighbours."""
    own = nearby[row.track]
    while own[0].seconds < row.seconds - _REACH_S:
        del own[0]
    around = [other for other in own if other.seconds <= row.seconds + _REACH_S]
    if own[-1] is row:
        del nearby[row.track]
    if len(around) < _LEAST_FOR_A_LINE or _is_near(row, _expected(row, around), _STRAY_BEYOND):
        return row
    before = [other for other in around if other.frame < row.frame][-2:]
    after = [other for other in around if other.frame > row.frame][:2]
    for side in (before, after):  # at a sharp turn, a true box is in line with one side only
        if len(side) == 2 and _is_near(row, _expected(row, side), _IN_LINE_WITHIN):
            return row
    expected = _expected(row, around)
    return replace(row, box=expected) if (expected[2:] > 0).all() else row


def _expected(row: Row, others: list[Row]) -> np.ndarray:
    """Where the best line through the others is in its frame."""
    frames = np.array([other.frame - row.frame for other in others])
    boxes = np.array([other.box for other in others])
    centred = frames - frames.mean()
    return boxes.mean(0) - frames.mean() * (centred @ boxes) / (centred @ centred)


def _is_near(row: Row, box: np.ndarray, share: float) -> bool:
    return bool((abs(box - row.box) <= share * np.tile(row.box[2:], 2)).all())

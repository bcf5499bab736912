"""Where a person's feet are, when a trolley, a counter or another person may hide their legs.

A detector's box then ends at the waist. That is told from walking away, or from sitting down, by
three signs together: the box is shorter than the track's recent ones, its top has stayed where it
was, and it has not narrowed to match.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedprompt.geometry.shapes import Point

RECENT_S = 0.7  # the boxes of this long say how tall someone is now

_SHORTER = 0.87  # than the whole box
_HEAD_MOVES = 0.4  # at most, as a share of the height that was lost
_STUBBIER = 0.9  # its height over its width, against the whole box's
_STUBBY = 2.0  # a height over a width that few whole people have


@dataclass(frozen=True)
class Stance:
    """What one box, and the track before it, say of where someone stands."""

    feet: Point
    whole: np.ndarray  # the box itself, or if their legs are hidden, their usual box before that
    are_legs_hidden: bool = False
    are_legs_revealed: bool = False  # for the first time, so the feet were misplaced until now

    @property
    def height(self) -> float:
        return float(self.whole[3] - self.whole[1])


def stance_of(box: np.ndarray, recent: Sequence[Stance]) -> Stance:
    """Place the feet of a track's next box. `recent` ends with the stance of its last."""
    left, top, right, bottom = box.tolist()
    middle = (left + right) / 2
    if not recent:
        return Stance((middle, bottom), box)
    usual = recent[-1].whole
    if not recent[-1].are_legs_hidden:
        usual = np.median([own.whole for own in recent], axis=0)
    if lacks_legs(box, usual):
        return Stance((middle, top + float(usual[3] - usual[1])), usual, are_legs_hidden=True)
    is_revealed = _aspect(usual) < _STUBBY and lacks_legs(usual, box)
    return Stance((middle, bottom), box, are_legs_revealed=is_revealed)


def lacks_legs(box: np.ndarray, whole: np.ndarray) -> bool:
    """Whether a box is the upper part of another."""
    height, whole_height = box[3] - box[1], whole[3] - whole[1]
    return bool(
        height < _SHORTER * whole_height
        and abs(box[1] - whole[1]) < _HEAD_MOVES * (whole_height - height)
        and _aspect(box) < _STUBBIER * _aspect(whole)
    )


def _aspect(box: np.ndarray) -> float:
    return float((box[3] - box[1]) / (box[2] - box[0]))

"""Where everyone is in each frame. They come in, browse, queue, pay and leave."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fedprompt.diagnostics.scenes.filming import FRAMES_PER_S

CASHIER = 0

_NORTH, _SOUTH, _WEST = math.pi / 2, -math.pi / 2, math.pi
_TILL = np.array([7.7, 6.7])
_QUEUE_GAP = 0.85  # metres, as are the next two
_ELBOW_ROOM = 0.9
_NEAR_ENOUGH = 0.35
_ARRIVAL_GAP_S = (2.5, 5.5)
_PAYING_S = 2.2
_TURNING = 0.45  # the share of a turn that is made in one frame


class Stance(NamedTuple):
    """One person in one frame."""

    person: int
    x: float
    y: float
    heading: float  # in radians, anticlockwise from the east
    walked: float | None  # in metres, or None while they stand


class _Stop(NamedTuple):
    """A place to walk to, and perhaps to stand at."""

    x: float
    y: float
    seconds: float = 0
    heading: float = 0


@dataclass(eq=False)
class _Shopper:
    """Someone on their way. Where it has None, they queue."""

    number: int
    speed: float
    way: list[_Stop | None]
    place: np.ndarray = field(default_factory=lambda: np.array([-1.5, 10.6]))
    heading: float = 0
    walked: float = 0
    stood_s: float = 0

    def step(self, others: list[np.ndarray], queue: list["_Shopper"]) -> Stance:
        stop = self.way[0] or self._place_in(queue)
        ahead = np.array(stop[:2]) - self.place
        is_there = np.hypot(*ahead) < _NEAR_ENOUGH
        stands = is_there and stop.seconds > 0
        if stands:
            self._turn_to(stop.heading)
            self.stood_s += (stop.seconds < math.inf) / FRAMES_PER_S
        else:
            ahead /= np.hypot(*ahead)
            for away in (self.place - other for other in others):
                if (closeness := 1 - np.hypot(*away) / _ELBOW_ROOM) > 0:  # pass them on the right
                    ahead += closeness * (away + np.array([-away[1], away[0]]))
            self._turn_to(math.atan2(ahead[1], ahead[0]))
            stride = self.speed / FRAMES_PER_S
            self.place = self.place + stride * ahead / max(np.hypot(*ahead), 1)
            self.walked += stride
        if is_there and self.stood_s >= stop.seconds:
            self.stood_s = 0
            if self.way.pop(0) is None:
                queue.remove(self)
        x, y = self.place
        return Stance(self.number, x, y, self.heading, None if stands else self.walked)

    def _place_in(self, queue: list["_Shopper"]) -> _Stop:
        if self not in queue:
            queue.append(self)
        if position := queue.index(self):
            return _Stop(_TILL[0] + _QUEUE_GAP * position, _TILL[1], math.inf, _WEST)
        return _Stop(_TILL[0], _TILL[1], _PAYING_S, _NORTH)

    def _turn_to(self, heading: float) -> None:
        self.heading += _TURNING * math.remainder(heading - self.heading, math.tau)


def simulate(shoppers: int, rng: np.random.Generator) -> Iterator[list[Stance]]:
    """Yield each frame's people, until the last shopper has left."""
    present: list[_Shopper] = []
    queue: list[_Shopper] = []
    arrived, next_arrival_s = CASHIER, 0.0
    for frame in itertools.count():
        if arrived == shoppers and not present:
            return
        if arrived < shoppers and frame / FRAMES_PER_S >= next_arrival_s:
            arrived += 1
            present.append(_Shopper(arrived, rng.uniform(1.0, 1.35), list(_way(rng))))
            next_arrival_s += rng.uniform(*_ARRIVAL_GAP_S)
        along_counter = 0.8 * math.sin(frame / FRAMES_PER_S / 3)
        yield [Stance(CASHIER, 8.6 + along_counter, 8.55, _SOUTH, None)] + [
            own.step([other.place for other in present if other is not own], queue)
            for own in present
        ]
        present = [own for own in present if own.way]


def _way(rng: np.random.Generator) -> Iterator[_Stop | None]:
    def near(x: float, y: float) -> _Stop:
        return _Stop(x + rng.uniform(-0.25, 0.25), y + rng.uniform(-0.25, 0.25))

    yield from (_Stop(1.9, 10.3), _Stop(2.0, 8.8), near(2.3, 6.6))
    if rng.random() < 0.7:
        yield _Stop(1.55, rng.uniform(2.8, 5.4), rng.uniform(2, 6), _WEST)
    yield from (near(3.0, 2.6), near(4.4, 1.9))
    if rng.random() < 0.7:
        y, heading = (0.95, _SOUTH) if rng.random() < 0.6 else (2.75, _NORTH)
        yield _Stop(rng.uniform(5.5, 8.5), y, rng.uniform(2, 5), heading)
    yield from (near(9.9, 2.3), near(10.6, 4.6))
    if rng.random() < 0.85:
        yield from (near(10.8, 5.9), None)
    else:
        yield near(7.5, 5.3)
    yield from (
        near(5.6, 6.5),
        near(3.3, 7.3),
        _Stop(2.9, 9.0),
        _Stop(2.7, 11.2),
        _Stop(-2.5, 11.6),
    )

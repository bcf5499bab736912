"""One camera's pictures of its passes, with the true boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from fedprompt.diagnostics.scenes.plan import Pass

WIDTH = 640
HEIGHT = 360
FRAMES_PER_S = 8

_MARGIN = 4  # pixels between a box and the picture's edge
_FARTHEST_HEIGHT = 100  # of a person at the top of the picture
_NEAREST_HEIGHT = 150
_WALK_S = 6.0  # across the picture; the rest of a longer pass is spent standing
_CROP_S = 0.6  # how long each crop is shown
_MAX_HIDDEN = 0.6  # of a box that counts as seen


class PixelBox(NamedTuple):
    """Where a person is drawn. Pixels count from 0."""

    left: int
    top: int
    width: int
    height: int


@dataclass(frozen=True)
class Shot:
    """One frame, and the boxes of the people who can be seen in it."""

    picture: Image.Image
    boxes: dict[str, PixelBox]
    hidden: dict[str, float]  # the share of each box that is behind others


class _Walker:
    """A pass as it is drawn: by its spots, or else across the picture with one stop on the way."""

    def __init__(self, own: Pass, rng: np.random.Generator) -> None:
        self.own = own
        if own.spots:
            self._moments = np.linspace(own.start, own.end, len(own.spots))
            self._across, self._nearness = np.transpose(own.spots)
        else:
            self._nearness = np.full(4, rng.random())
            goes_right = rng.random() < 0.5
            stops_at = rng.uniform(0.25, 0.75)  # a share of the way
            way = np.array([0, stops_at, stops_at, 1])
            self._across = way if goes_right else 1 - way
            walk_s = min(_WALK_S, own.end - own.start)
            standing_s = own.end - own.start - walk_s
            self._moments = own.start + way * walk_s + (0, 0, standing_s, standing_s)
        self._pictures = [crop.open() for crop in own.crops]

    def nearness(self, seconds: float) -> float:
        return float(np.interp(seconds, self._moments, self._nearness))

    def picture(self, seconds: float) -> Image.Image:
        picture = self._pictures[int((seconds - self.own.start) / _CROP_S) % len(self._pictures)]
        return picture.resize(self.box(seconds)[2:], Image.Resampling.BICUBIC)

    def box(self, seconds: float) -> PixelBox:
        nearness = self.nearness(seconds)
        height = round(np.interp(nearness, (0, 1), (_FARTHEST_HEIGHT, _NEAREST_HEIGHT)))
        width = height // 2
        across = np.interp(seconds, self._moments, self._across)
        left = _MARGIN + round(across * (WIDTH - 2 * _MARGIN - width))
        top = _MARGIN + round(nearness * (HEIGHT - 2 * _MARGIN - height))
        return PixelBox(left, top, width, height)


def film(passes: Sequence[Pass], frames: Iterator[int], rng: np.random.Generator) -> Iterator[Shot]:
    """The shots with these numbers, which rise from 0. Passes come in the order of starts."""
    background = _background(rng)
    waiting = list(reversed(passes))
    walkers: list[_Walker] = []
    for frame in frames:
        seconds = frame / FRAMES_PER_S
        while waiting and waiting[-1].start <= seconds:
            walkers.append(_Walker(waiting.pop(), rng))
        walkers = [walker for walker in walkers if seconds < walker.own.end]
        yield _shoot(background, walkers, seconds)


def _background(rng: np.random.Generator) -> Image.Image:
    patches = rng.integers(100, 150, (5, 8, 1)) + rng.integers(-12, 12, (5, 8, 3))
    return Image.fromarray(patches.astype(np.uint8)).resize(
        (WIDTH, HEIGHT), Image.Resampling.BICUBIC
    )


def _shoot(background: Image.Image, walkers: Sequence[_Walker], seconds: float) -> Shot:
    picture = background.copy()
    in_front = np.full((HEIGHT, WIDTH), -1, np.int16)  # whose pixel each is
    drawn = [(w, w.box(seconds)) for w in sorted(walkers, key=lambda w: w.nearness(seconds))]
    for index, (walker, box) in enumerate(drawn):
        picture.paste(walker.picture(seconds), (box.left, box.top))
        in_front[_region(box)] = index
    hidden = {
        walker.own.person: float((in_front[_region(box)] != index).mean())
        for index, (walker, box) in enumerate(drawn)
    }
    seen = {w.own.person: box for w, box in drawn if hidden[w.own.person] <= _MAX_HIDDEN}
    return Shot(picture, seen, hidden)


def _region(box: PixelBox) -> tuple[slice, slice]:
    return slice(box.top, box.top + box.height), slice(box.left, box.left + box.width)

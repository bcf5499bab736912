"""One camera's pictures of its passes, with the true boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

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
class Room:
    """A background with a floor. Its people are cut-outs: RGBA files that face right."""

    picture: Image.Image
    floor_top: int  # the row where the farthest person's feet are


@dataclass(frozen=True)
class Shot:
    """One frame, and the boxes of the people who can be seen in it."""

    picture: Image.Image
    boxes: dict[str, PixelBox]


class _Walker:
    """A pass as it is drawn: across the picture, with one stop on the way."""

    def __init__(self, own: Pass, room: Room | None, rng: np.random.Generator) -> None:
        self.own = own
        self.nearness = rng.random()
        self._goes_right = rng.random() < 0.5
        self._stops_at = rng.uniform(0.25, 0.75)  # a share of the way
        self._height = round(np.interp(self.nearness, (0, 1), (_FARTHEST_HEIGHT, _NEAREST_HEIGHT)))
        self._width = self._height // 2
        self._farthest_top = room.floor_top - self._height if room else _MARGIN
        size = (self._width, self._height)
        pictures = (self._cut_out(crop.path) if room else crop.open() for crop in own.crops)
        self._pictures = [picture.resize(size, Image.Resampling.BICUBIC) for picture in pictures]

    def picture(self, seconds: float) -> Image.Image:
        return self._pictures[int((seconds - self.own.start) / _CROP_S) % len(self._pictures)]

    def box(self, seconds: float) -> PixelBox:
        length_s = self.own.end - self.own.start
        walk_s = min(_WALK_S, length_s)
        stops_s = self._stops_at * walk_s
        moments = (0, stops_s, stops_s + length_s - walk_s, length_s)
        way = np.interp(seconds - self.own.start, moments, (0, self._stops_at, self._stops_at, 1))
        across = way if self._goes_right else 1 - way
        left = _MARGIN + round(across * (WIDTH - 2 * _MARGIN - self._width))
        nearest_top = HEIGHT - _MARGIN - self._height
        top = self._farthest_top + round(self.nearness * (nearest_top - self._farthest_top))
        return PixelBox(left, top, self._width, self._height)

    def _cut_out(self, path: Path) -> Image.Image:
        with Image.open(path) as picture:
            return picture.copy() if self._goes_right else ImageOps.mirror(picture)


def film(
    passes: Sequence[Pass],
    frames: Iterator[int],
    rng: np.random.Generator,
    room: Room | None = None,
) -> Iterator[Shot]:
    """The shots with these numbers, which rise from 0. Passes come in the order of starts."""
    background = room.picture if room else _background(rng)
    waiting = list(reversed(passes))
    walkers: list[_Walker] = []
    for frame in frames:
        seconds = frame / FRAMES_PER_S
        while waiting and waiting[-1].start <= seconds:
            walkers.append(_Walker(waiting.pop(), room, rng))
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
    drawn = [(w, w.box(seconds)) for w in sorted(walkers, key=lambda walker: walker.nearness)]
    for index, (walker, box) in enumerate(drawn):
        person = walker.picture(seconds)
        picture.paste(person, (box.left, box.top), person if person.mode == "RGBA" else None)
        in_front[_region(box)] = index
    seen = {
        walker.own.person: box
        for index, (walker, box) in enumerate(drawn)
        if (in_front[_region(box)] != index).mean() <= _MAX_HIDDEN
    }
    return Shot(picture, seen)


def _region(box: PixelBox) -> tuple[slice, slice]:
    return slice(box.top, box.top + box.height), slice(box.left, box.left + box.width)

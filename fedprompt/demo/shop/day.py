"""A day in the shop as each camera films it, with the true boxes."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from fedprompt.core.progress import with_progress
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.figures import random_figure
from fedprompt.data.figures.body import View, paint_figure
from fedprompt.demo.shop.rendering import Camera, render
from fedprompt.demo.shop.room import CAMERAS, furnish
from fedprompt.demo.shop.shoppers import Stance, simulate
from fedprompt.diagnostics.scenes.filming import HEIGHT, WIDTH, PixelBox, Shot

_SPRITE = 180  # a figure's height as it is painted, in pixels
_CANVAS = 120, 200
_FEET = 60, 188  # on that canvas
_TURNS = 12  # the directions in which a figure is painted
_SWINGS = (0.0, 0.22, 0.33, 0.22, 0.0, -0.22, -0.33, -0.22)  # of the legs, over two steps
_TWO_STEPS = 1.3  # metres
_NEAREST = 1.2  # metres; anyone nearer is under the picture
_REACH = 0.45  # metres, of someone's limbs towards the camera
_SOLID = 160  # an opacity that a body has, and no shadow
_LEAST_SEEN = 0.4  # the share of someone that must show for them to have a box


class Day:
    """The shop's footage. Each day's number has other people."""

    origin = "drawn figures in a drawn shop (synthetic)"
    has_faulty_detections = False

    def __init__(self, number: int, shoppers: int, seed: int = 0) -> None:
        self.seed = seed
        self.cameras = list(CAMERAS)
        self.stances = list(simulate(shoppers, seeded_rng(seed, "day", number)))
        self.frames = len(self.stances)
        people = sorted({own.person for frame in self.stances for own in frame})
        self.ids = {str(person): person + 1 for person in people}
        self._keys = {person: (seed, "shopper", number, person) for person in people}
        self._figures = {own: random_figure(seeded_rng(*key)) for own, key in self._keys.items()}
        self._heights = {
            own: seeded_rng(*key).uniform(1.6, 1.85) for own, key in self._keys.items()
        }
        self._painted = cache(self._paint)
        self._recorded = cache(lambda camera, *pose: camera.record(self._painted(*pose)))

    def shots(self, camera: str) -> Iterator[Shot]:
        frames = with_progress(range(self.frames), f"Frames of {camera}")
        return (self.shot(camera, frame) for frame in frames)

    def shot(self, camera: str, frame: int) -> Shot:
        """Film one frame. A box takes in what other people hide, but not what the fittings do."""
        empty, depths = _empty_room(camera)
        picture = empty.copy()
        in_front = np.full((HEIGHT, WIDTH), -1, np.int16)  # whose pixel each is
        drawn = []
        for person, sprite, (left, top), depth in self._sprites(CAMERAS[camera], frame):
            whole = np.count_nonzero(np.asarray(sprite)[..., 3] > _SOLID)
            right, bottom = min(sprite.width, WIDTH - left), min(sprite.height, HEIGHT - top)
            sprite = sprite.crop((max(-left, 0), max(-top, 0), right, bottom))
            left, top = max(left, 0), max(top, 0)
            window = np.s_[top : top + sprite.height, left : left + sprite.width]
            opacity = np.asarray(sprite)[..., 3] * (depths[window] > depth - _REACH)
            picture.paste(sprite, (left, top), Image.fromarray(opacity))
            in_front[window][opacity > _SOLID] = person
            drawn.append((person, whole, window, opacity > _SOLID))
        boxes, hidden = {}, {}
        for person, whole, window, body in drawn:
            if (seen := np.count_nonzero(in_front[window] == person) / whole) >= _LEAST_SEEN:
                rows, columns = np.nonzero(body)
                corner = window[1].start + columns.min(), window[0].start + rows.min()
                size = np.ptp(columns) + 1, np.ptp(rows) + 1
                boxes[str(person)] = PixelBox(*map(int, (*corner, *size)))
                hidden[str(person)] = 1 - float(seen)
        return Shot(picture, boxes, hidden)

    def _sprites(
        self, camera: Camera, frame: int
    ) -> Iterator[tuple[int, Image.Image, tuple[int, int], float]]:
        """Yield those in view, the farthest first, with their top left corner and their depth."""
        stances = self.stances[frame]
        feet = camera.project(np.array([(own.x, own.y, 0) for own in stances]))
        for index in np.argsort(-feet[:, 2]):
            (column, row, depth), person = feet[index].tolist(), stances[index].person
            scale = camera.focal_length / max(depth, _NEAREST) * self._heights[person] / _SPRITE
            size = round(scale * _CANVAS[0]), round(scale * _CANVAS[1])
            left, top = round(column - scale * _FEET[0]), round(row - scale * _FEET[1])
            if depth > _NEAREST and -size[0] < left < WIDTH and top < HEIGHT:
                sprite = self._recorded(camera, *_pose(stances[index], camera))
                yield person, sprite.resize(size, Image.Resampling.BILINEAR), (left, top), depth

    def _paint(self, person: int, turn: int, swing: float) -> Image.Image:
        """Paint a figure over its shadow, on a clear canvas."""
        canvas = np.full((*_CANVAS[::-1], 3), math.nan, np.float32)
        place = {"centre": _FEET[0], "feet": _FEET[1] - 2, "height": _SPRITE}
        view = View(**place, turn=turn * math.tau / _TURNS, tilt=0.25, light=0.3)
        paint_figure(canvas, self._figures[person], view, seeded_rng(*self._keys[person]), swing)
        opacity = np.where(np.isnan(canvas[..., 0]), _shadow(), 255)
        return Image.fromarray(
            np.dstack([np.nan_to_num(canvas, nan=30).clip(0, 255), opacity]).astype(np.uint8)
        )


def _pose(stance: Stance, camera: Camera) -> tuple[int, int, float]:
    to_camera = math.atan2(camera.place[1] - stance.y, camera.place[0] - stance.x)
    turn = round((stance.heading - to_camera) / math.tau * _TURNS) % _TURNS
    phase = round((stance.walked or 0) / _TWO_STEPS * len(_SWINGS)) % len(_SWINGS)
    return stance.person, turn, _SWINGS[phase]


@cache
def _empty_room(camera: str) -> tuple[Image.Image, np.ndarray]:
    picture, depths = render(furnish(), CAMERAS[camera])
    font = ImageFont.load_default(14)
    ImageDraw.Draw(picture).text((WIDTH - 10, 6), "SYNTHETIC", "black", font, "ra")
    return picture, depths


@cache
def _shadow() -> np.ndarray:
    shadow = Image.new("L", _CANVAS)
    ImageDraw.Draw(shadow).ellipse((_FEET[0] - 30, _FEET[1] - 13, _FEET[0] + 30, _FEET[1] + 4), 110)
    return np.asarray(shadow.filter(ImageFilter.GaussianBlur(4)))

"""Drawn pedestrians that are lifelike enough for prompts to carry over to real people."""

import io
import math
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from fedprompt.data.figures.body import View, paint_figure
from fedprompt.data.figures.wardrobe import (
    Figure,
    lookalike,
    random_colour,
    random_figure,
    smooth_noise,
)

__all__ = ["Figure", "lookalike", "photograph", "random_figure"]

_HEIGHT, _WIDTH = _SIZE = 160, 80
_GROUNDS = {"grey": 55, "earth": 20, "white": 12, "leaves": 6, "pastel": 7}
_SCENERY = {"grey": 28, "earth": 18, "leaves": 14, "black": 12, "white": 12, "dark": 8, "bright": 8}


def photograph(figure: Figure, rng: np.random.Generator) -> Image.Image:
    """Draw a figure as a street camera and a detector would give it, in a new pose and clutter."""
    height = _HEIGHT * rng.uniform(0.82, 1.04)
    view = View(
        centre=_WIDTH * rng.normal(0.5, 0.05),
        feet=(_HEIGHT + height) / 2 + _HEIGHT * rng.normal(-0.01, 0.03),
        height=height,
        turn=rng.uniform(0, 2 * math.pi),
        tilt=rng.uniform(0, 0.5),
        light=rng.uniform(-1, 1),
    )
    canvas = _street(view, rng)
    if rng.random() < 0.2:
        paint_figure(canvas, random_figure(rng), _beside(view, -rng.uniform(0, 0.3), rng), rng)
    paint_figure(canvas, figure, view, rng)
    if rng.random() < 0.05:
        paint_figure(canvas, random_figure(rng), _beside(view, rng.uniform(0.1, 0.6), rng), rng)
    return _recorded(canvas, rng)


def _beside(view: View, nearer: float, rng: np.random.Generator) -> View:
    return replace(
        view,
        centre=view.centre + rng.choice([-1, 1]) * _WIDTH * rng.uniform(0.3, 0.6),
        feet=view.feet + nearer * _HEIGHT,
        turn=rng.uniform(0, 2 * math.pi),
    )


def _street(view: View, rng: np.random.Generator) -> np.ndarray:
    street = Image.new("RGB", (_WIDTH, _HEIGHT), random_colour(_SCENERY, rng))
    draw = ImageDraw.Draw(street)
    horizon = _HEIGHT * rng.uniform(-0.4, 0.7)
    for _ in range(rng.integers(12)):
        left, top = rng.uniform(-20, _WIDTH), rng.uniform(-30, 0.7 * _HEIGHT)
        shape = draw.ellipse if rng.random() < 0.3 else draw.rectangle
        box = left, top, left + rng.uniform(3, 45), top + rng.uniform(3, 80)
        shape(box, random_colour(_SCENERY, rng))
    ground = random_colour(_GROUNDS, rng)
    edge = [(_WIDTH, horizon + rng.normal(0, 12)), (0, horizon)]
    draw.polygon([(0, _HEIGHT), (_WIDTH, _HEIGHT), *edge], ground)
    if rng.random() < 0.5:  # paving, steps or rails
        joint = tuple(round(part * rng.uniform(0.7, 0.75)) for part in ground)
        slope, width = rng.normal(0, 20), int(rng.integers(1, 4))
        for row in np.arange(horizon, _HEIGHT, rng.uniform(7, 40)):
            draw.line((0, row, _WIDTH, row + slope), joint, width)
    if rng.random() < 0.3:  # a fence, a shop front or shelves
        bars, top = random_colour(_SCENERY, rng), rng.uniform(0, 0.5 * _HEIGHT)
        bottom, width = top + rng.uniform(20, 70), int(rng.integers(1, 4))
        for column in np.arange(rng.uniform(-40, 40), rng.uniform(40, 120), rng.uniform(4, 16)):
            draw.line((column, top, column, bottom), bars, width)
    for _ in range(rng.integers(4)):
        ends = rng.uniform(-0.3, 1.3, 4) * (_WIDTH, _HEIGHT, _WIDTH, _HEIGHT)
        draw.line(ends.tolist(), random_colour(_SCENERY, rng), int(rng.integers(1, 7)))
    grain = 1 + 0.1 * smooth_noise((5, 3), _SIZE, rng)
    cells = int(rng.integers(15, 60))
    roughness = (smooth_noise((4, 2), _SIZE, rng) + 0.5).clip(0)
    grain += rng.uniform(0, 0.2) * roughness * smooth_noise((2 * cells, cells), _SIZE, rng)
    rows, columns = np.indices(_SIZE, np.float32)
    from_feet = ((columns - view.centre) / 26) ** 2 + ((rows - view.feet) / 9) ** 2
    grain *= 1 - rng.uniform(0, 0.5) * np.exp(-from_feet)
    return np.asarray(street) * grain[..., None]


def _recorded(canvas: np.ndarray, rng: np.random.Generator) -> Image.Image:
    pixels = (canvas / 255).clip(1e-3, 1) ** math.exp(rng.normal(0, 0.24))
    grey = pixels @ np.full((3, 1), 1 / 3, np.float32)
    pixels = grey + (pixels - grey) * rng.uniform(0.55, 1.15)
    gain = math.exp(rng.normal(0, 0.22)) * rng.normal(1, 0.03, 3)
    haze = rng.uniform(-0.06, 0.13) * rng.normal(1, 0.1, 3)
    pixels = pixels * (gain - haze).astype(np.float32) + haze.astype(np.float32)
    image = Image.fromarray((255 * pixels.clip(0, 1)).astype(np.uint8))
    trim = _WIDTH * rng.uniform(0, 0.2)  # tight boxes make people look wider
    height = int(rng.integers(64, 161))
    small = image.resize(
        (height // 2, height), Image.Resampling.BICUBIC, (trim, 0, _WIDTH - trim, _HEIGHT)
    )
    if rng.random() < 0.5:
        small = small.filter(ImageFilter.UnsharpMask(1, int(rng.integers(30, 180)), 0))
    noisy = np.asarray(small) + rng.uniform(0, 4) * rng.standard_normal((*small.size[::-1], 1))
    jpeg = io.BytesIO()
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(
        jpeg, "JPEG", quality=int(rng.integers(50, 95))
    )
    return Image.open(jpeg)

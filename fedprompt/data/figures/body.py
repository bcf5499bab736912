"""A figure in mid-stride, as textured solids, and how those are painted.

Points are (right, up, forwards), in shares of the figure's height.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedprompt.data.figures.wardrobe import TEXELS, Figure, smooth_noise

_HIP, _SHOULDER = 0.5, 0.79
_THIGH, _UPPER_ARM = 0.235, 0.165


@dataclass(frozen=True, kw_only=True)
class View:
    """Where a figure stands in the picture, and how it is lit."""

    centre: float  # in pixels, as are the next two
    feet: float
    height: float
    turn: float  # in radians; 0 faces the camera
    tilt: float  # of the camera, downwards
    light: float  # from the left at -1, to the right at 1


@dataclass(frozen=True)
class _Solid:
    """A tapered tube with round ends."""

    texture: np.ndarray
    top: np.ndarray
    bottom: np.ndarray
    radii: tuple[float, float]  # at the top and the bottom, from side to side
    flatness: float = 1.0  # its radius from front to back, against that
    ends: float = 1.0  # how far they bulge, against a sphere's
    rows: tuple[float, float] = (0.0, 1.0)  # the part of the texture that it takes


def paint_figure(
    canvas: np.ndarray,
    figure: Figure,
    view: View,
    rng: np.random.Generator,
    swing: float | None = None,
) -> None:
    """Paint on float (H, W, 3) pixels, in place. The legs' `swing` is in radians, or random."""
    size = canvas.shape[0], canvas.shape[1]
    depths = np.full(size, -np.inf, np.float32)
    folds = 1 + 0.07 * smooth_noise((6, 3), size, rng)
    folds += rng.uniform(0.02, 0.07) * smooth_noise((40, 24), size, rng)
    creases = smooth_noise((int(rng.integers(8, 28)), int(rng.integers(8, 20))), size, rng)
    folds += rng.uniform(0.05, 0.3) * (np.abs(creases).clip(0, 0.6) - 0.45)
    for solid in _posed(figure, swing, rng):
        _paint_solid(canvas, depths, folds, solid, view)


def _posed(figure: Figure, swing: float | None, rng: np.random.Generator) -> Iterator[_Solid]:
    girth = figure.girth
    if swing is None:
        swing = rng.uniform(-0.38, 0.38) * rng.random() ** 0.3
    lean = rng.normal(0.01, 0.012)
    chin = _point(rng.normal(0, 0.006), 0.905, lean + 0.012)
    yield _Solid(figure.head, chin + _point(0, 0.04, 0), chin, (0.052, 0.044), 1.12)
    neck = _point(0, 0.87, lean), _point(0, 0.82, lean)
    yield _Solid(figure.head, *neck, (0.028, 0.03), rows=(0.9, 1))
    if figure.hair_length:
        nape = _point(0, 0.91, lean - 0.03)
        tips = _point(0, 0.88 - figure.hair_length, lean - 0.055 * girth)
        yield _Solid(figure.hair, nape, tips, (0.056, 0.05), 0.6, 0.5)
    trunk = _point(0, _SHOULDER, lean), _point(0, figure.hem + 0.02, 0)
    yield _Solid(figure.torso, *trunk, (0.108 * girth, 0.102 * girth), 0.7, 0.42)
    seat = _point(0, _HIP + 0.04, 0), _point(0, _HIP - 0.02, 0)
    if figure.skirt is None:
        yield _Solid(figure.leg, *seat, (0.085 * girth, 0.09 * girth), 0.66, 0.4, (0, 0.1))
    else:
        hem = _point(0, figure.skirt_hem, 0)
        yield _Solid(figure.skirt, seat[0], hem, (0.085 * girth, 0.13 * girth), 0.8, 0.1)
    for side in (-1, 1):
        yield from _leg(figure, side, side * swing, rng)
        yield from _arm(figure, side, -side * swing, lean, rng)
    if figure.backpack is not None:
        back = -0.11 * girth
        pack = _point(0, 0.755, back + lean), _point(0, 0.59, back - 0.01)
        yield _Solid(figure.backpack, *pack, (0.075, 0.092), 0.65, 0.55)
    if figure.bag is not None:
        top = _point(figure.bag_side * 0.13 * girth, figure.bag_height, rng.normal(0, 0.03))
        yield _Solid(figure.bag, top, top - _point(0, 0.09, 0), (0.035, 0.042), 2, 0.3)


def _leg(figure: Figure, side: int, swing: float, rng: np.random.Generator) -> Iterator[_Solid]:
    girth = figure.leg_girth
    hip = _point(side * 0.046 * figure.girth, _HIP, 0)
    knee = hip + _THIGH * _downwards(swing + 0.06, 0)
    bend = rng.uniform(0, 0.6 if swing < 0.1 else 0.2)
    ankle = knee + _THIGH * _downwards(swing - bend, side * rng.normal(-0.01, 0.04))
    yield _Solid(figure.leg, hip, knee, (0.047 * girth, 0.037 * girth), rows=(0, 0.5))
    yield _Solid(figure.leg, knee, ankle, (0.037 * girth, 0.026 * girth), 1, 0.5, (0.5, 0.99))
    heel = ankle - _point(0, 0.015, 0.005)
    toe = heel + _point(side * 0.012, 0.08 * math.sin(swing - bend), 0.07)
    yield _Solid(figure.shoes, heel, toe, (0.027, 0.022))


def _arm(
    figure: Figure, side: int, swing: float, lean: float, rng: np.random.Generator
) -> Iterator[_Solid]:
    girth = figure.girth
    shoulder = _point(side * 0.1 * girth, _SHOULDER, lean)
    elbow = shoulder + _UPPER_ARM * _downwards(0.7 * swing - 0.05, side * rng.uniform(0.05, 0.2))
    is_raised = rng.random() < 0.25
    bend = rng.uniform(1, 2.4) if is_raised else rng.uniform(0.1, 0.6)
    outwards = -side * rng.uniform(0, 0.6) if is_raised else 0
    hand = elbow + 0.18 * _downwards(0.7 * swing + bend, outwards)
    yield _Solid(figure.arm, shoulder, elbow, (0.034 * girth, 0.028 * girth), rows=(0, 0.48))
    yield _Solid(figure.arm, elbow, hand, (0.028 * girth, 0.019), rows=(0.48, 1))


def _point(right: float, up: float, forwards: float) -> np.ndarray:
    return np.array([right, up, forwards])


def _downwards(forwards: float, outwards: float) -> np.ndarray:
    return _point(outwards, -math.cos(forwards), math.sin(forwards))


def _projected(point: np.ndarray, view: View) -> tuple[float, float, float]:
    """Column, row and nearness, in pixels."""
    right, up, forwards = (point * view.height).tolist()
    nearness = forwards * math.cos(view.turn) - right * math.sin(view.turn)
    column = view.centre + right * math.cos(view.turn) + forwards * math.sin(view.turn)
    return column, view.feet - up + nearness * math.tan(view.tilt), nearness


def _paint_solid(
    canvas: np.ndarray, depths: np.ndarray, folds: np.ndarray, solid: _Solid, view: View
) -> None:
    (x0, y0, z0), (x1, y1, z1) = _projected(solid.top, view), _projected(solid.bottom, view)
    cos, sin = math.cos(view.turn), math.sin(view.turn)
    wide = view.height * math.hypot(cos, solid.flatness * sin)
    deep = view.height * math.hypot(sin, solid.flatness * cos)
    reach = max(solid.radii) * wide + 1
    left, right = max(int(min(x0, x1) - reach), 0), max(int(max(x0, x1) + reach), 0)
    top, bottom = max(int(min(y0, y1) - reach), 0), max(int(max(y0, y1) + reach), 0)
    window = np.s_[top:bottom, left:right]
    grid: np.ndarray = np.indices(depths[window].shape, np.float32)
    rows = grid[0] + np.float32(top - y0)
    columns = grid[1] + np.float32(left - x0)

    length = max(math.hypot(x1 - x0, y1 - y0), 1e-3)
    along = (columns * (x1 - x0) + rows * (y1 - y0)) / length
    share = (along / length).clip(0, 1)
    radius = solid.radii[0] + share * (solid.radii[1] - solid.radii[0])
    across = (columns * (y1 - y0) - rows * (x1 - x0)) / (length * radius * wide)
    beyond = (along - share * length) / (solid.ends * radius * wide)
    inside = 1 - across**2 - beyond**2
    bulge = np.sqrt(inside.clip(0))
    depth = z0 + share * (z1 - z0) + bulge * radius * deep
    seen = (inside > 0) & (depth > depths[window])

    cap = solid.ends * solid.radii[0] * wide
    down = ((along[seen] + cap) / (length + 2 * cap)).clip(0, 0.999)
    row = TEXELS * (solid.rows[0] + down * (solid.rows[1] - solid.rows[0]))
    angle = np.arcsin(across[seen]) - view.turn
    column = TEXELS * (angle / (2 * math.pi) + 0.5) % TEXELS
    shade = 0.62 + 0.42 * bulge[seen] + 0.25 * view.light * across[seen] - 0.2 * beyond[seen]
    colours = solid.texture[row.astype(int), column.astype(int) % TEXELS]
    # Dark cloth still shows its folds, by its sheen.
    canvas[window][seen] = (colours + np.float32(14)) * (shade * folds[window][seen])[:, None] - 10
    depths[window][seen] = depth[seen]

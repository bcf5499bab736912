"""Pictures of a room that is made of boxes and balls, by casting a ray through each pixel."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageFilter

from fedprompt.diagnostics.scenes.filming import HEIGHT, WIDTH

Span: TypeAlias = tuple[float, float]
Colour: TypeAlias = tuple[int, ...]

_OVERSAMPLING = 2
_NEAREST = 0.2  # metres
_FACE_LIGHT = np.array([0.84, 0.93, 1.05])  # of faces that look along x, y and z
_SHADOW_REACH = 0.3  # metres


@dataclass(frozen=True)
class Solid:
    """A box, or the ball inside it. A picture is stretched over each of a box's faces."""

    x: Span
    y: Span
    z: Span
    paint: Colour | Image.Image
    is_round: bool = False
    glows: bool = False  # and so takes no shade


@dataclass(frozen=True, kw_only=True)
class Camera:
    """Where a camera hangs, and how it records. Its lens is shifted, so uprights stay upright."""

    place: tuple[float, float, float]
    aim: tuple[float, float]
    focal_length: float  # in pixels, as are the next two
    horizon: float  # the row that is level with it
    blur: float
    gains: tuple[float, float, float]  # of red, green and blue
    haze: float  # the level of black, from 0 to 1
    gamma: float

    @cached_property
    def axes(self) -> np.ndarray:
        """Rightwards, downwards and forwards, as rows."""
        east, north = np.subtract(self.aim, self.place[:2]) / math.dist(self.aim, self.place[:2])
        return np.array([[north, -east, 0], [0, 0, -1], [east, north, 0]])

    def project(self, points: np.ndarray) -> np.ndarray:
        """Turn places (..., 3) into their column, row and depth."""
        right, down, depth = np.moveaxis((points - self.place) @ self.axes.T, -1, 0)
        scale = self.focal_length / np.maximum(depth, _NEAREST)
        return np.stack([WIDTH / 2 + right * scale, self.horizon + down * scale, depth], -1)

    def record(self, image: Image.Image) -> Image.Image:
        """Apply its exposure, white balance and softness."""
        levels = np.linspace(0, 1, 256)
        curves = self.haze + (1 - self.haze) * np.outer(self.gains, levels**self.gamma)
        table = (255 * np.vstack([curves, levels]).clip(0, 1)).astype(int)[: len(image.mode)]
        return image.point(table.ravel().tolist()).filter(ImageFilter.GaussianBlur(self.blur))


def render(solids: Sequence[Solid], camera: Camera) -> tuple[Image.Image, np.ndarray]:
    """Return the camera's picture, and the depth of each of its pixels."""
    grid: np.ndarray = np.indices((_OVERSAMPLING * HEIGHT, _OVERSAMPLING * WIDTH))
    rows, columns = (grid + 0.5) / _OVERSAMPLING
    across = np.stack([columns - WIDTH / 2, rows - camera.horizon]) / camera.focal_length
    rays = (np.dstack([*across, np.ones_like(rows)]) @ camera.axes + 1e-9).astype(np.float32)
    depths = np.full(rows.shape, np.inf, np.float32)
    pixels = np.zeros(rays.shape, np.float32)
    for solid in solids:
        if window := _window(solid, camera):
            _paint(solid, camera, rays[window], depths[window], pixels[window])
    places = camera.place + rays * depths[..., None].clip(max=100)
    is_floor = abs(places[..., 2]) < 1e-3
    pixels[is_floor] *= _floor_light(solids, *places[is_floor, :2].T.astype(np.float32))[:, None]
    pixels *= 1.04 - 0.22 * (((columns / WIDTH - 0.5) ** 2 + (rows / HEIGHT - 0.5) ** 2)[..., None])
    picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).reduce(_OVERSAMPLING)
    return camera.record(picture), depths[::_OVERSAMPLING, ::_OVERSAMPLING]


def _window(solid: Solid, camera: Camera) -> tuple[slice, slice] | None:
    """The pixels that it may cover."""
    corners = camera.project(np.array(list(itertools.product(solid.x, solid.y, solid.z))))
    if corners[:, 2].max() < _NEAREST:
        return None
    left, top = (_OVERSAMPLING * corners[:, :2].min(0)).clip(0).astype(int)
    right, bottom = (_OVERSAMPLING * corners[:, :2].max(0) + 1).clip(0).astype(int)
    is_in_view = right and bottom and left < _OVERSAMPLING * WIDTH and top < _OVERSAMPLING * HEIGHT
    return np.s_[top:bottom, left:right] if is_in_view else None


def _paint(
    solid: Solid, camera: Camera, rays: np.ndarray, depths: np.ndarray, pixels: np.ndarray
) -> None:
    low, high = np.array([solid.x, solid.y, solid.z], np.float32).T
    # In these units, the solid reaches from -1 to 1.
    origin = (2 * (camera.place - low) / (high - low) - 1).astype(np.float32)
    rays = 2 * rays / (high - low)
    if solid.is_round:
        squared = (rays**2).sum(-1)
        middle = -(rays @ origin) / squared
        inside = 1 - ((origin + middle[..., None] * rays) ** 2).sum(-1)
        depth, is_hit = middle - np.sqrt(inside.clip(0) / squared), inside > 0
    else:
        x, y, z = np.moveaxis((-np.sign(rays) - origin) / rays, -1, 0)
        depth = np.maximum(np.maximum(x, y), z)
        x, y, z = np.moveaxis((np.sign(rays) - origin) / rays, -1, 0)
        is_hit = depth < np.minimum(np.minimum(x, y), z)
    is_hit &= (depth > _NEAREST) & (depth < depths)
    rays, depths[is_hit] = rays[is_hit], depth[is_hit]
    spots = origin + rays * depth[is_hit, None]
    faces = abs(spots).argmax(1)
    upwards = spots[:, 2]
    light = 0.8 + 0.3 * upwards if solid.is_round else _FACE_LIGHT[faces] * (0.95 + 0.07 * upwards)
    colours = np.asarray(solid.paint)
    if colours.ndim > 1:  # a side reads from left to right, whichever way it faces
        on_x, on_y = -spots[:, 1] * np.sign(rays[:, 0]), spots[:, 0] * np.sign(rays[:, 1])
        share = np.stack(
            [np.where(faces == 2, spots[:, 1], -upwards), faces.choose([on_x, on_y, spots[:, 0]])]
        )
        row, column = ((share.T + 1) / 2 * colours.shape[:2]).astype(int).T
        colours = colours[row.clip(0, len(colours) - 1), column.clip(0, colours.shape[1] - 1)]
    pixels[is_hit] = colours if solid.glows else colours * light[:, None]


def _floor_light(solids: Sequence[Solid], x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Pools under the lamps, and shade round whatever stands on the floor."""
    light = 0.93 + 0.05 * np.cos(2.1 * x) * np.cos(2.1 * y)
    for solid in solids:
        if solid.z[0] == 0 and solid.z[1] > _SHADOW_REACH:
            east = np.maximum(solid.x[0] - x, x - solid.x[1]).clip(0)
            north = np.maximum(solid.y[0] - y, y - solid.y[1]).clip(0)
            light *= 1 - 0.4 * np.exp(-np.hypot(east, north) / _SHADOW_REACH)
    return light

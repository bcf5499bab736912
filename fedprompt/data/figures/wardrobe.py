"""What a drawn person looks like: a build, and a texture for each part of the body.

A texture is wrapped round its part. Its rows run downwards, and its middle column is the front.
"""

import colorsys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageDraw

Colour: TypeAlias = tuple[int, ...]
Palette: TypeAlias = Mapping[str, float]  # the share of each family

_ANY_HUE = (0.0, 1.0)
_FAMILIES = {  # ranges of hue, saturation and value
    "black": (_ANY_HUE, (0.0, 0.25), (0.07, 0.22)),
    "grey": (_ANY_HUE, (0.0, 0.1), (0.28, 0.7)),
    "white": (_ANY_HUE, (0.0, 0.1), (0.78, 0.98)),
    "dark": (_ANY_HUE, (0.25, 0.7), (0.15, 0.42)),
    "denim": ((0.55, 0.65), (0.15, 0.6), (0.2, 0.7)),
    "earth": ((0.04, 0.2), (0.15, 0.55), (0.25, 0.8)),
    "red": ((0.92, 1.03), (0.45, 0.85), (0.4, 0.9)),
    "pastel": (_ANY_HUE, (0.12, 0.42), (0.6, 0.95)),
    "bright": (_ANY_HUE, (0.4, 0.85), (0.4, 0.9)),
    "skin": ((0.03, 0.08), (0.25, 0.55), (0.3, 0.92)),
    "brown hair": ((0.03, 0.1), (0.3, 0.6), (0.2, 0.45)),
    "fair hair": ((0.08, 0.13), (0.2, 0.55), (0.55, 0.85)),
    "leaves": ((0.17, 0.36), (0.25, 0.65), (0.25, 0.65)),
}

TEXELS = 64

_TOPS = {"black": 24, "grey": 12, "white": 16, "dark": 12, "denim": 6, "earth": 7}
_TOPS |= {"red": 7, "pastel": 8, "bright": 9}
_BOTTOMS = {"black": 32, "denim": 36, "grey": 9, "earth": 9, "dark": 6, "white": 4, "bright": 4}
_SHOES = {"black": 45, "white": 25, "grey": 12, "earth": 10, "bright": 8}
_BAGS = {"black": 42, "dark": 15, "grey": 10, "earth": 10, "red": 7, "white": 7, "bright": 9}
_HAIR = {"black": 66, "brown hair": 22, "fair hair": 9, "grey": 3}
_PATTERNS = ("stripes", "checks", "print", "yoke")
_FRONT = TEXELS // 2


def random_colour(palette: Palette, rng: np.random.Generator) -> Colour:
    shares = np.cumsum(list(palette.values()))
    family = list(palette)[int(np.searchsorted(shares, rng.uniform(0, shares[-1])))]
    hue, saturation, value = (rng.uniform(*bounds) for bounds in _FAMILIES[family])
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))


def smooth_noise(
    cells: tuple[int, int], size: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    """Of about unit spread. `cells` and `size` are rows by columns."""
    coarse = Image.fromarray(rng.standard_normal(cells, np.float32))
    return np.asarray(coarse.resize(size[::-1], Image.Resampling.BICUBIC))


@dataclass(frozen=True, kw_only=True, eq=False)
class Figure:
    """One person. Textures are uint8 (TEXELS, TEXELS, 3), and lengths are shares of height."""

    head: np.ndarray
    torso: np.ndarray
    arm: np.ndarray
    leg: np.ndarray
    shoes: np.ndarray
    hair: np.ndarray
    skirt: np.ndarray | None
    backpack: np.ndarray | None
    bag: np.ndarray | None
    girth: float  # 1 is usual
    leg_girth: float
    hem: float  # above the ground, of the top
    skirt_hem: float
    hair_length: float  # below the head
    bag_height: float
    bag_side: int


def random_figure(rng: np.random.Generator) -> Figure:
    skin = random_colour({"skin": 1}, rng)
    hair = random_colour(_HAIR, rng)
    top = _cloth(_TOPS, 0.3, rng)
    bottom = _cloth(_BOTTOMS, 0.05, rng)
    backpack = _cloth(_BAGS, 0.25, rng) if rng.random() < 0.33 else None
    bag = _cloth(_BAGS, 0.15, rng) if rng.random() < 0.3 else None
    has_skirt = rng.random() < 0.12
    is_dress = has_skirt and rng.random() < 0.4
    sleeves = _cloth(_TOPS, 0, rng) if rng.random() < 0.08 else top
    sleeve_length = rng.choice([rng.uniform(0.05, 0.4), 0.86], p=[0.4, 0.6])
    leg_length = rng.choice([rng.uniform(0.2, 0.7), 1], p=[0.22, 0.78])
    if has_skirt:
        leg_length = rng.choice([0, 1], p=[0.65, 0.35])
    hair_length = rng.uniform(0.02, 0.14) if rng.random() < 0.35 else 0
    return Figure(
        head=_head(skin, hair, hair_length > 0, rng),
        torso=_torso(top, skin, backpack, bag, rng),
        arm=_limb(sleeves, skin, sleeve_length),
        leg=_limb(_cloth(_BOTTOMS, 0, rng) if has_skirt else bottom, skin, leg_length),
        shoes=_cloth(_SHOES, 0.3, rng),
        hair=np.full((TEXELS, TEXELS, 3), hair, np.uint8),
        skirt=(top if is_dress else bottom) if has_skirt else None,
        backpack=backpack,
        bag=bag,
        girth=rng.uniform(0.95, 1.4),
        leg_girth=rng.uniform(0.95, 1.45),
        hem=rng.uniform(0.45, 0.55) if rng.random() < 0.88 else rng.uniform(0.33, 0.45),
        skirt_hem=rng.uniform(0.18, 0.4),
        hair_length=hair_length,
        bag_height=rng.uniform(0.33, 0.58),
        bag_side=int(rng.choice([-1, 1])),
    )


def lookalike(figure: Figure, rng: np.random.Generator) -> Figure:
    """Someone else, who wears the same top, or is the same but for the top."""
    other = random_figure(rng)
    top, rest = (figure, other) if rng.random() < 0.6 else (other, figure)
    return replace(rest, torso=top.torso, arm=top.arm, backpack=top.backpack, hem=top.hem)


def _cloth(palette: Palette, patterned_share: float, rng: np.random.Generator) -> np.ndarray:
    cloth = np.full((TEXELS, TEXELS, 3), random_colour(palette, rng), np.float32)
    if rng.random() < patterned_share:
        rows, columns = np.mgrid[:TEXELS, :TEXELS]
        period = rng.uniform(5, 18)
        stripes = rows % period < period * rng.uniform(0.25, 0.6)
        match rng.choice(_PATTERNS):
            case "stripes":
                share = stripes * 1.0
            case "checks":
                share = 0.5 * stripes + 0.5 * (columns % (0.6 * period) < 0.3 * period)
            case "print":
                share = 1.0 * (smooth_noise((16, 24), (TEXELS, TEXELS), rng) > rng.uniform(0, 1))
            case _:
                start = rng.choice([0, rng.uniform(10, 35)])
                share = 1.0 * ((start <= rows) & (rows < start + rng.uniform(8, 26)))
        cloth += share[..., None] * (random_colour(_TOPS, rng) - cloth)
    return cloth.astype(np.uint8)


def _limb(cloth: np.ndarray, skin: Colour, covered: float) -> np.ndarray:
    limb = cloth.copy()
    limb[round(covered * TEXELS) :] = skin
    return limb


def _head(skin: Colour, hair: Colour, is_long: bool, rng: np.random.Generator) -> np.ndarray:
    head = Image.new("RGB", (TEXELS, TEXELS), skin)
    draw = ImageDraw.Draw(head)
    face = 11 if is_long else 16
    nape = TEXELS if is_long else rng.uniform(38, 52)
    draw.rectangle((0, 0, TEXELS, rng.uniform(14, 25)), hair)
    draw.rectangle((0, 0, _FRONT - face, nape), hair)
    draw.rectangle((_FRONT + face, 0, TEXELS, nape), hair)
    shadow = tuple(round(part * rng.uniform(0.5, 0.6)) for part in skin)
    for left, top, right, bottom in ((-7, 29, -2, 33), (2, 29, 7, 33), (-3, 48, 3, 50)):
        draw.ellipse((_FRONT + left, top, _FRONT + right, bottom), shadow)
    if rng.random() < 0.08:
        draw.rectangle((0, 0, TEXELS, 25), random_colour(_TOPS, rng))  # a cap
    return np.asarray(head)


def _torso(
    cloth: np.ndarray,
    skin: Colour,
    backpack: np.ndarray | None,
    bag: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    torso = Image.fromarray(cloth)
    draw = ImageDraw.Draw(torso)
    for centre, share in ((_FRONT, 0.25), (0, 0.06)):  # a logo on the chest, or on the back
        if rng.random() < share:
            inks = [random_colour(_TOPS, rng) for _ in range(2)]
            width, height = rng.uniform(2, 6), rng.uniform(4, 24)
            for index in range(12):
                left, top = centre + rng.uniform(-width, width), 16 + rng.uniform(0, height)
                draw.rectangle(
                    (left % TEXELS - 1, top, left % TEXELS + 1, top + 3), inks[index % 2]
                )
    if rng.random() < 0.3:  # an open jacket
        gap = rng.uniform(1.5, 6)
        bottom = TEXELS if rng.random() < 0.75 else rng.uniform(15, 30)
        draw.rectangle((_FRONT - gap, 0, _FRONT + gap, bottom), random_colour(_TOPS, rng))
    if rng.random() < 0.15:  # a hood or a scarf
        draw.rectangle((0, 0, TEXELS, rng.uniform(4, 9)), random_colour(_TOPS, rng))
    else:
        draw.ellipse((_FRONT - 5, -10, _FRONT + 5, rng.uniform(3, 11)), skin)
    if backpack is not None:
        for side in (-1, 1):
            strap = [(_FRONT + 8 * side, 0), (_FRONT + 8 * side, 20), (_FRONT + 15 * side, 38)]
            draw.line(strap, tuple(backpack[0, 0].tolist()), 2)
    elif bag is not None and rng.random() < 0.5:
        draw.line([(-12, 55), (_FRONT - 12, 0), (_FRONT + 16, 55)], tuple(bag[0, 0].tolist()), 2)
    return np.asarray(torso)

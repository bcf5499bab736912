"""Colours as they occur in a street, and smooth noise."""

import colorsys
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from PIL import Image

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

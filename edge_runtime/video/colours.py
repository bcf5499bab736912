"""The colours of each box: a hint at who it is that is cheap enough for every frame."""

import numpy as np

from fedprompt.core.vectors import unit

_STRIPES = 4  # from head to feet
_DOWN = np.linspace(0.05, 0.95, 8 * _STRIPES)  # where pixels are read, as shares of the box
_ACROSS = np.linspace(0.2, 0.8, 10)  # the sides are mostly background
_BRIGHTNESS_STEPS = (25, 50, 90, 150)  # finer in the dark, as most clothes are
_REDNESS_STEPS = (-0.08, 0.12)
_BLUENESS_STEPS = (-0.1, 0.12)
_NOISE_FLOOR = 30  # keeps the hue of black from flickering
_BINS = 5 * 3 * 3


def colours_of(pixels: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """A unit vector for each box, from a histogram of each stripe. Compare them by cosine."""
    left, top, right, bottom = corners.T[:, :, None]
    rows = (top + (bottom - top) * _DOWN).astype(int)
    columns = (left + (right - left) * _ACROSS).astype(int)
    places = rows[:, :, None] * pixels.shape[1] + columns[:, None, :]
    samples = pixels.reshape(-1, 3).take(places.reshape(len(corners) * _STRIPES, -1), axis=0)
    red, green, blue = samples.transpose(2, 0, 1).astype(np.float32, order="C")
    brightness = (red + green + blue) / 3
    redness = (red - green) / (brightness + _NOISE_FLOOR)
    blueness = (blue - green) / (brightness + _NOISE_FLOOR)
    bins = (
        9 * _level(brightness, _BRIGHTNESS_STEPS)
        + 3 * _level(redness, _REDNESS_STEPS)
        + _level(blueness, _BLUENESS_STEPS)
        + _BINS * np.arange(len(samples))[:, None]  # so that one count serves every stripe
    )
    counts = np.bincount(bins.ravel(), minlength=_BINS * len(bins))
    roots = np.sqrt(counts.reshape(len(corners), -1))
    return unit(roots - roots.mean(1, keepdims=True))


def _level(values: np.ndarray, steps: tuple[float, ...]) -> np.ndarray:
    return (values > np.array(steps, np.float32)[:, None, None]).sum(0, dtype=np.uint8)

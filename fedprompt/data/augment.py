"""The usual ReID augmentation: flip, pad and crop, random erasing."""

import numpy as np

_PAD_SHARE_OF_HEIGHT = 10 / 256
_ERASED_AREA = (0.02, 0.4)
_ERASED_LOG_ASPECT = 1.2
_GREY = 128


def augment(pixels: np.ndarray, erase_probability: float, rng: np.random.Generator) -> np.ndarray:
    """Return a changed copy of uint8 (H, W, 3) pixels."""
    height, width = pixels.shape[:2]
    if rng.random() < 0.5:
        pixels = pixels[:, ::-1]
    pad = round(height * _PAD_SHARE_OF_HEIGHT)
    top, left = rng.integers(2 * pad + 1, size=2)
    pixels = np.pad(pixels, ((pad, pad), (pad, pad), (0, 0)), mode="edge")
    pixels = pixels[top : top + height, left : left + width]
    if rng.random() < erase_probability:
        area = rng.uniform(*_ERASED_AREA) * height * width
        aspect = np.exp(rng.uniform(-_ERASED_LOG_ASPECT, _ERASED_LOG_ASPECT))
        rows, columns = (
            min(int((area * aspect) ** 0.5), height),
            min(int((area / aspect) ** 0.5), width),
        )
        top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
        pixels[top : top + rows, left : left + columns] = _GREY
    return pixels

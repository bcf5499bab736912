"""Identity-balanced batches, the usual ReID augmentation, and a change of style."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from fedprompt.data.crops import L, by_person

_PAD_SHARE_OF_HEIGHT = 10 / 256
_ERASED_AREA = (0.02, 0.4)
_ERASED_LOG_ASPECT = 1.2
_GREY = 128
_MAX_TRIM, _LOG_GAMMA = 0.12, 0.4
_SHARPNESS, _SATURATION = (0.35, 1.0), (0.6, 1.3)
_LIGHT, _WHITE_BALANCE = (0.7, 1.25), (0.9, 1.1)


def balanced_batches(
    crops: Sequence[L], people_per_batch: int, crops_per_person: int, rng: np.random.Generator
) -> Iterator[list[L]]:
    """Endless batches of distinct people. Nobody returns until a pass over them ends."""
    groups = list(by_person(crops).values())
    size = min(people_per_batch, len(groups))
    while True:
        order = rng.permutation(len(groups))
        for start in range(0, len(order) - size + 1, size):
            chosen = (groups[index] for index in order[start : start + size])
            yield [crop for own in chosen for crop in _across_cameras(own, crops_per_person, rng)]


def _across_cameras(crops: Sequence[L], count: int, rng: np.random.Generator) -> list[L]:
    """Take one crop from each camera in turn, repeating crops only when they run out."""
    cameras = defaultdict(list)
    for index in rng.permutation(len(crops)):
        cameras[crops[index].viewpoint].append(crops[index])
    turns = itertools.zip_longest(*cameras.values())
    interleaved = [crop for turn in turns for crop in turn if crop is not None]
    return list(itertools.islice(itertools.cycle(interleaved), count))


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
        rows = min(int((area * aspect) ** 0.5), height)
        columns = min(int((area / aspect) ** 0.5), width)
        top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
        pixels[top : top + rows, left : left + columns] = _GREY
    return pixels


def restyle(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """As another camera might see it: other framing, sharpness, light and white balance."""
    width, height = image.size
    left, top, right, bottom = rng.uniform(0, _MAX_TRIM, 4) * (width, height, width, height)
    scale = rng.uniform(*_SHARPNESS)
    size = max(1, round(scale * width)), max(1, round(scale * height))
    small = image.resize(size, box=(left, top, width - right, height - bottom))
    pixels = (np.asarray(small) / 255) ** np.exp(rng.uniform(-_LOG_GAMMA, _LOG_GAMMA))
    grey = pixels.mean(2, keepdims=True)
    pixels = grey + (pixels - grey) * rng.uniform(*_SATURATION)
    pixels *= rng.uniform(*_LIGHT) * rng.uniform(*_WHITE_BALANCE, 3)
    return Image.fromarray((255 * pixels.clip(0, 1)).astype(np.uint8))

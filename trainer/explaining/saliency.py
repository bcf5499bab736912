"""RISE and insertion AUC (Petsiuk et al., BMVC 2018), for embeddings.

An altered image scores the cosine of its embedding to the intact one's, clipped to [0, 1].
"""

import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageFilter

from fedprompt.core.architecture import Size
from fedprompt.core.progress import with_progress

Embed: TypeAlias = Callable[[Iterable[np.ndarray]], np.ndarray]  # uint8 images to unit vectors

_CELLS, _SHOWN_SHARE = 8, 0.5
_INSERTION_STEPS, _BLUR_SIGMA = 32, 5


def rise(embed: Embed, pixels: np.ndarray, masks: int, rng: np.random.Generator) -> np.ndarray:
    """(H, W): the mean score over random masks, weighted by how much each shows of a pixel."""
    size, seeds = (pixels.shape[0], pixels.shape[1]), rng.integers(2**32, size=masks).tolist()
    masked = (
        (pixels * _mask(size, seed)[..., None]).astype(np.uint8)
        for seed in with_progress(seeds, "RISE, masks done")
    )
    scores, total, shown = _scores(embed, pixels, masked), np.zeros(size), np.zeros(size)
    for seed, score in zip(seeds, scores, strict=True):  # drawn again, rather than all kept
        mask = _mask(size, seed)
        total, shown = total + score * mask, shown + mask
    # By what was really shown: with few masks, dividing by its expected value leaves mostly noise.
    return total / np.maximum(shown, np.finfo(np.float32).tiny)


def insertion_auc(embed: Embed, pixels: np.ndarray, saliency: np.ndarray) -> float:
    """The mean score as a blurred image gets its pixels back, the most salient first."""
    blurred = np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(_BLUR_SIGMA)))
    rank = np.argsort(np.argsort(-saliency, axis=None, kind="stable")).reshape(*saliency.shape, 1)
    counts = np.linspace(0, saliency.size, _INSERTION_STEPS + 1)
    scores = _scores(embed, pixels, (np.where(rank < n, pixels, blurred) for n in counts))
    return float((scores.sum() - (scores[0] + scores[-1]) / 2) / _INSERTION_STEPS)


def enlarge(cells: np.ndarray, size: Size) -> np.ndarray:
    image = Image.fromarray(cells.astype(np.float32))
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def _mask(size: Size, seed: int) -> np.ndarray:
    rng, (tall, wide) = np.random.default_rng(seed), (math.ceil(side / _CELLS) for side in size)
    cells = rng.random((_CELLS, _CELLS)) < _SHOWN_SHARE
    smooth = enlarge(cells, ((_CELLS + 1) * tall, (_CELLS + 1) * wide))
    top, left = rng.integers(tall), rng.integers(wide)
    return smooth[top : top + size[0], left : left + size[1]]


def _scores(embed: Embed, pixels: np.ndarray, altered: Iterable[np.ndarray]) -> np.ndarray:
    return (embed(altered) @ embed([pixels])[0]).clip(0, 1)

"""What a prompted backbone looks at: its attention, RISE, and a picture of both.

RISE and insertion AUC are from Petsiuk et al., BMVC 2018. Here an altered image scores the cosine
of its embedding to the intact one's, clipped to [0, 1].
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageFilter
from torch import Tensor

from fedprompt.core.architecture import Size
from fedprompt.core.files import atomic_file
from fedprompt.core.progress import with_progress
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.fedbprompt.settings import PromptOptions
from fedprompt.model.towers import Towers
from fedprompt.model.vit import Attention

Embed: TypeAlias = Callable[[Iterable[np.ndarray]], np.ndarray]  # uint8 images to unit vectors

_CELLS, _SHOWN_SHARE = 8, 0.5
_INSERTION_STEPS, _BLUR_SIGMA = 32, 5

_PANEL_INCHES = 1.3


@dataclass(frozen=True, kw_only=True)
class AttentionMaps:
    """Shares of attention on the grid of patches, averaged over heads."""

    class_token: np.ndarray  # what it reads in the last block
    groups: dict[str, np.ndarray]  # what each patch gives a group of prompts, over all blocks


@torch.no_grad()
def attention_maps(
    towers: Towers, options: PromptOptions, inputs: Tensors, pixels: np.ndarray
) -> AttentionMaps:
    """Of one image, with the engine's other `inputs`."""
    shape, seen = towers.spec.architecture, []

    def record(attention: Attention, arguments: tuple[Tensor, ...]) -> None:
        seen.append(attention.weights(*arguments)[0].mean(0))  # (Q, T+P)

    layers = [layer for layer in towers.image.modules() if isinstance(layer, Attention)]
    hooks = [layer.register_forward_pre_hook(record) for layer in layers]
    try:
        towers.image(*map(towers.tensor, (pixels[None], *inputs.values())))
    finally:
        for hook in hooks:
            hook.remove()
    patches = slice(shape.prefix_tokens, shape.tokens)
    # Where the class token is the feature, the last block runs for it alone.
    has_class_token = shape.pooling == "class_token"
    last = seen[-1][0] if has_class_token else seen[-1][patches].mean(0)
    reading = torch.stack(seen[:-1] if has_class_token else seen).mean(0)[patches, shape.tokens :]
    counts = options.model_dump(include={"upper", "mid", "lower", "holistic"})
    groups = zip(counts, reading.split(list(counts.values()), dim=1), strict=True)
    return AttentionMaps(
        class_token=last[patches].view(shape.grid).numpy(force=True),
        groups={n: g.sum(1).view(shape.grid).numpy(force=True) for n, g in groups if counts[n]},
    )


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


@dataclass(frozen=True, kw_only=True)
class Panel:
    title: str
    heat: np.ndarray
    floor: float | None = None  # the value drawn darkest; by default its least


def draw(rows: Sequence[tuple[np.ndarray, Sequence[Panel]]], out: Path) -> None:
    """Each row is an image's pixels, and the panels to lay over it."""
    (height, width), columns = rows[0][0].shape[:2], 1 + len(rows[0][1])
    inches = (_PANEL_INCHES * columns, (_PANEL_INCHES * height / width + 0.4) * len(rows))
    figure = Figure(inches, layout="constrained")
    for axes, (pixels, panels) in zip(
        figure.subplots(len(rows), columns, squeeze=False), rows, strict=True
    ):
        extent = (0, width, height, 0)
        for place in axes:
            place.imshow(pixels, extent=extent)
            place.set_axis_off()
        for place, panel in zip(axes[1:], panels, strict=True):
            top = max(float(panel.heat.max()), 1e-9)  # so that a map of zeros is drawn dark
            place.imshow(
                panel.heat, "inferno", vmin=panel.floor, vmax=top, alpha=0.7, extent=extent
            )
            place.set_title(panel.title, fontsize=8)
    with atomic_file(out) as stream:
        figure.savefig(stream, format="png", dpi=110)

"""Fusing a global prompt with a local one. The formula is our reading of the paper.

It is written once, for numpy arrays when serving and torch tensors when tuning.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from fedprompt.core.architecture import Architecture
from fedprompt.core.records import Presets
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.vectors import softmax
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.classifying.base import key_mask
from fedprompt.methods.classifying.clip import PROMPT_STD, TEXT_PROMPTS, ClipOptions

VISION_PROMPTS = "vision_prompts"
_EPS = 1e-6
# A tenth of a word's size. At zero, the rows of L would all get one gradient and never differ.
_FAINT_STD = 1e-3
_VISION_WEIGHT = 0.2  # of all vision prompts together, in patches


class DualOptions(ClipOptions):
    """The prompts of each tower, and whether they are fused."""

    text_prompts: int = Field(default=4, ge=1, le=64)
    """The length of the global text prompt, and of the local one."""
    vision_prompts: int = Field(default=4, ge=1, le=512)
    """The same, for the image tower."""
    text_fusion: bool = True
    """Fuse the global and the local text prompt by attention. Off, they are added."""
    vision_fusion: bool = True
    """The same, for the image tower."""

    presets: ClassVar[Presets] = {
        "paper": {"start": "random", "text_prompts": 16, "vision_prompts": 16}
    }

    def fuses(self, name: str) -> bool:
        return self.text_fusion if name == TEXT_PROMPTS else self.vision_fusion


def fused(
    name: str,
    options: DualOptions,
    shared: Mapping[str, Any],
    local: Mapping[str, Any],
    normalise_rows: Callable[[Any], Any] = softmax,
) -> Any:
    """G + softmax(N(G) Wq (N(L) Wk)ᵀ / √d) L Wv, or G alone on a device that has no L yet."""
    global_prompts, own = shared[name], local.get(f"local.{name}")
    if own is None:
        return global_prompts
    if not options.fuses(name) or f"query.{name}" not in local:
        return global_prompts + own
    queries = _standardised(global_prompts) @ local[f"query.{name}"]
    keys = _standardised(own) @ local[f"key.{name}"]
    attention = normalise_rows(queries @ keys.T / own.shape[1] ** 0.5)  # (P, P)
    return global_prompts + attention @ (own @ local[f"value.{name}"])


def local_tensors(options: DualOptions, shared: Tensors, kept: Tensors) -> Tensors:
    """What a device trains and keeps: as it left them, or else the same start on every device."""
    tensors = {}
    std = _FAINT_STD if options.start == "zero-shot" else PROMPT_STD
    for name, (count, width) in ((name, prompts.shape) for name, prompts in shared.items()):
        rng = seeded_rng("pfeddc", name)
        tensors[f"local.{name}"] = rng.normal(0, std, (count, width))
        if options.fuses(name):
            tensors[f"query.{name}"] = rng.normal(0, width**-0.5, (width, width))
            tensors[f"key.{name}"] = rng.normal(0, width**-0.5, (width, width))
            tensors[f"value.{name}"] = np.eye(width)
    return {name: kept.get(name, first.astype(np.float32)) for name, first in tensors.items()}


def vision_mask(architecture: Architecture, options: DualOptions, *, hidden: bool) -> np.ndarray:
    """The image tower's attention mask, which damps the prompts for a zero-shot start.

    Undamped, 16 random prompts turn CLIP ViT-B/16's image feature by about 50 degrees.
    """
    mask = key_mask(architecture, [hidden] * options.vision_prompts)
    if options.start == "zero-shot" and not hidden:
        mask[..., architecture.tokens :] = np.log(_VISION_WEIGHT / options.vision_prompts)
    return mask


def _standardised(prompts: Any) -> Any:
    """Without this, prompts of scale 0.02 would attend to all others equally."""
    centred = prompts - prompts.mean(-1)[:, None]
    return centred / ((centred**2).mean(-1)[:, None] + _EPS) ** 0.5

"""Attention, read out of FedBPrompt's torch path."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.fedbprompt.settings import PromptOptions
from fedprompt.model.blocks import Attention
from fedprompt.model.towers import Towers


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

"""The paper's form, with prompts as full tokens: the tests' oracle and the benchmark's baseline."""

import numpy as np
import torch
from torch import Tensor

from fedprompt.core.architecture import Architecture
from fedprompt.methods.fedbprompt.masks import BLOCKED, attention_mask, band_membership
from fedprompt.methods.fedbprompt.settings import PromptOptions
from fedprompt.model.vit import VisionTransformer


def square_mask(architecture: Architecture, options: PromptOptions, bias: np.ndarray) -> Tensor:
    """The (S, S) mask over the prefix tokens, the prompts and the patches, in that order."""
    prefix, tokens = architecture.prefix_tokens, architecture.tokens
    prompt_rows = np.zeros((options.count, tokens + options.count), np.float32)
    if options.mask != "none":
        prompt_rows[:, prefix:tokens] = np.where(
            band_membership(architecture, options).T, 0, BLOCKED
        )
    mask = np.concatenate([attention_mask(architecture, options, bias)[0], prompt_rows])
    order = np.r_[:prefix, tokens : tokens + options.count, prefix:tokens]
    return torch.from_numpy(mask[np.ix_(order, order)])


def literal_forward(
    backbone: VisionTransformer, images: Tensor, prompts: Tensor, mask: Tensor
) -> Tensor:
    prefix, count = backbone.architecture.prefix_tokens, prompts.shape[1]
    tokens = backbone.tokenise(images)
    for block, own in zip(backbone.blocks, prompts, strict=True):
        own = own.expand(len(images), -1, -1)  # (P, D) -> (B, P, D)
        sequence = torch.cat([tokens[:, :prefix], own, tokens[:, prefix:]], dim=1)
        sequence = block(sequence, mask=mask[None, None])
        tokens = torch.cat([sequence[:, :prefix], sequence[:, prefix + count :]], dim=1)
    return backbone.pool(tokens)

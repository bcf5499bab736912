"""The paper's form, with prompts as full tokens: the tests' oracle and the benchmark's baseline."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedprompt.core.architecture import BLOCKED, Architecture
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.methods.fedbprompt.masks import attention_mask, band_membership
from fedprompt.methods.fedbprompt.settings import PromptOptions
from fedprompt.model.towers import Towers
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


class LiteralTransformer(VisionTransformer):
    """Every block computes the prompts' outputs too, and they are then thrown away."""

    square_mask: Tensor

    @classmethod
    def like(
        cls, backbone: VisionTransformer, options: PromptOptions, bias: np.ndarray
    ) -> VisionTransformer:
        model = cls.from_weights(backbone.architecture, backbone.state_dict())
        mask = square_mask(backbone.architecture, options, bias).to(backbone.positions)
        model.register_buffer("square_mask", mask[None, None])
        return model

    def forward(
        self, images: Tensor, prompts: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """`mask` is not used: the square one stands in its place."""
        assert prompts is not None
        prefix, count = self.architecture.prefix_tokens, prompts.shape[1]
        tokens = self.tokenise(images)
        for block, own in zip(self.blocks, prompts, strict=True):
            own = own.expand(len(images), -1, -1)  # (P, D) -> (B, P, D)
            sequence = torch.cat([tokens[:, :prefix], own, tokens[:, prefix:]], dim=1)
            sequence = block(sequence, mask=self.square_mask)
            tokens = torch.cat([sequence[:, :prefix], sequence[:, prefix + count :]], dim=1)
        return self.pool(tokens)


def literal_towers(bundle: Bundle, prompts: Prompts, threads: int) -> Towers:
    towers = Towers.load(bundle, threads, "cpu")
    options = PromptOptions.model_validate(prompts.header.options)
    literal = LiteralTransformer.like(towers.image, options, prompts.tensors["bias"])
    return replace(towers, image=literal)

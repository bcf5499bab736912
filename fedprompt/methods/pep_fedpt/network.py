"""The image graph. The mixing is inside it, since it depends on each image's hidden state."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedprompt.methods.pep_fedpt.settings import mixing_blocks
from fedprompt.model.vit import VisionTransformer


def centred(class_token: Tensor, means: Tensor, centring: Tensor) -> tuple[Tensor, Tensor]:
    """Both, less `centring` times the mean prototype. A class without one stays at zero.

    Halfway through DINOv2, any two class tokens have a cosine near 0.997. Without their common
    part taken out, the weights would be the prior alone.
    """
    known = means.abs().sum(1, keepdim=True).sign()  # (C, 1)
    centre = centring * means.sum(0) / known.sum().clamp(min=1)
    return class_token - centre, (means - centre) * known


def mixing_weights(
    class_token: Tensor,  # (B, D)
    means: Tensor,  # (C, D)
    log_prior: Tensor,  # (C,)
    temperature: Tensor,
) -> Tensor:
    """Bayes' rule over the classes, with the cosine to each prototype as the log-likelihood."""
    cosine = F.normalize(class_token) @ F.normalize(means).T
    return (cosine / temperature + log_prior).softmax(-1)  # (B, C)


class MixingNetwork(nn.Module):
    def __init__(self, backbone: VisionTransformer) -> None:
        super().__init__()
        self.backbone = backbone
        self.mixing = mixing_blocks(backbone.architecture.depth)

    def forward(self, images: Tensor, *inputs: Tensor) -> Tensor:
        return self.backbone.pool(self.run(len(self.backbone.blocks), images, *inputs)[0])

    def class_tokens(self, images: Tensor, *inputs: Tensor) -> Tensor:
        """The class token as it enters each mixing block: (B, mixing blocks, D)."""
        tokens, earlier = self.run(self.mixing[-1], images, *inputs)
        return torch.stack([*earlier, tokens[:, 0]], dim=1)

    def run(
        self,
        blocks: int,
        images: Tensor,
        prompts: Tensor,  # (P, D)
        class_prompts: Tensor,  # (C, D)
        class_means: Tensor,  # (C, mixing blocks, D)
        log_prior: Tensor,  # (C,)
        temperature: Tensor,  # (1,)
        centring: Tensor,  # (1,): 1 or 0
        mask: Tensor,  # (1, 1, T+P+1); the mixed prompt comes last
    ) -> tuple[Tensor, list[Tensor]]:
        tokens = self.backbone.tokenise_with(images, prompts)
        unmixed = self.backbone.architecture.tokens + int(prompts.shape[0])
        entering: list[Tensor] = []
        for index in range(blocks):
            if index in self.mixing:
                compared = centred(tokens[:, 0], class_means[:, len(entering)], centring)
                entering.append(tokens[:, 0])
                mixed = mixing_weights(*compared, log_prior, temperature) @ class_prompts
                tokens = torch.cat([tokens[:, :unmixed], mixed[:, None]], dim=1)
            tokens = self.backbone.run_block(index, tokens, mask if entering else mask[..., :-1])
        return tokens, entering

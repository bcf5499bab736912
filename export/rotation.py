"""Turning a transformer's residual stream, so that int8 needs no calibration.

A trained ViT keeps a few channels far larger than the rest, and they would use up int8's range.
A random rotation spreads them over all channels. What a norm then gives is close to a standard
normal in every channel, whatever the image and the prompts, so one fixed range fits it.
The network computes the same as before. The idea is QuaRot's (Ashkboos et al. 2024).
"""

import copy

import torch
from torch import Tensor, nn

from fedprompt.core.seeding import seeded_rng
from fedprompt.model.vit import Adapter, Block, VisionTransformer


class Rotated(nn.Module):
    """A copy of a backbone, with a rotated residual stream and plain norms in its blocks."""

    def __init__(self, backbone: VisionTransformer) -> None:
        super().__init__()
        rotation = _random_rotation(backbone.architecture.width)
        self.backbone = copy.deepcopy(backbone)
        self.rotate = _linear(rotation.T)
        if backbone.architecture.input_norm:
            self.backbone.input_norm = nn.Sequential(self.backbone.input_norm, self.rotate)  # type: ignore[assignment]
        else:
            _rotate_outputs(self.backbone.patches, rotation)
            self.backbone.positions.data = self.backbone.positions @ rotation
            self.backbone.prefix.data = self.backbone.prefix @ rotation
        shared = nn.Parameter(rotation, requires_grad=False)  # so that the graph stores it once
        for block in self.backbone.blocks:
            assert isinstance(block, Block)
            block.adapter = _RotatedAdapter(block.mlp_norm, shared)
            _rotate_block(block, rotation)
        self.backbone.norm = nn.Sequential(_linear(rotation), self.backbone.norm)  # type: ignore[assignment]

    def forward(
        self,
        images: Tensor,
        prompts: Tensor | None = None,
        mask: Tensor | None = None,
        adapters: Tensor | None = None,
    ) -> Tensor:
        rotated = None if prompts is None else self.rotate(prompts)
        return self.backbone(images, rotated, mask, adapters)


class _RotatedAdapter(Adapter):
    """Folds the block's norm and the rotation into factors that were tuned without either."""

    def __init__(self, norm: nn.LayerNorm, rotation: nn.Parameter) -> None:
        super().__init__()
        self.scale = norm.weight
        self.shift = norm.bias
        self.rotation = rotation

    def forward(self, normed: Tensor, factors: Tensor) -> Tensor:
        down, up = factors[0], factors[1]
        rotated_down = (down * self.scale) @ self.rotation
        return (normed @ rotated_down.T + (down * self.shift).sum(1)) @ (up @ self.rotation)


def _random_rotation(width: int) -> Tensor:
    """It leaves the vector of ones in place, so it commutes with a norm that subtracts the mean."""
    matrices = torch.tensor(seeded_rng("rotation").standard_normal((2, width, width)))
    matrices[:, :, 0] = 1
    bases = torch.linalg.qr(matrices).Q
    bases[:, :, 0] = bases[:, :, 0].abs()
    return (bases[0] @ bases[1].T).float()


def _rotate_block(block: Block, rotation: Tensor) -> None:
    attention = block.attention
    readers = [attention.query, attention.key, attention.value]
    block.attention_norm = _fold_norm(block.attention_norm, readers, rotation)
    block.mlp_norm = _fold_norm(block.mlp_norm, [block.mlp_in], rotation)
    _rotate_outputs(attention.out, rotation)
    _rotate_outputs(block.mlp_out, rotation)


def _fold_norm(norm: nn.LayerNorm, readers: list[nn.Linear], rotation: Tensor) -> nn.LayerNorm:
    """Move its scale and shift into the layers that read it, and return the plain norm left."""
    for layer in readers:
        layer.bias.data = layer(norm.bias)
        layer.weight.data = (layer.weight * norm.weight) @ rotation
    return nn.LayerNorm(len(rotation), norm.eps, bias=False).requires_grad_(False)


def _rotate_outputs(layer: nn.Linear | nn.Conv2d, rotation: Tensor) -> None:
    assert layer.bias is not None
    layer.weight.data = torch.tensordot(rotation.T, layer.weight, dims=1)
    layer.bias.data = layer.bias @ rotation


def _linear(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(len(weight), len(weight), bias=False).requires_grad_(False)
    layer.weight.data = weight.contiguous()
    return layer

"""A plain vision transformer, from raw pixels to a feature, with optional deep prompts."""

import torch
from torch import Tensor, nn

from fedprompt.core.architecture import Architecture
from fedprompt.model.blocks import Block, Tower


class VisionTransformer(Tower):
    """LayerScale and the prefix tokens' positions are folded into the weights on import."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        width, eps = architecture.width, architecture.norm_eps
        rows, columns = architecture.grid
        self.patches = nn.Conv2d(3, width, architecture.patch, architecture.stride)
        self.positions = nn.Parameter(0.02 * torch.randn(rows * columns, width))
        self.prefix = nn.Parameter(0.02 * torch.randn(architecture.prefix_tokens, width))
        self.input_norm = nn.LayerNorm(width, eps) if architecture.input_norm else nn.Identity()
        self.blocks = nn.ModuleList(Block(architecture) for _ in range(architecture.depth))
        self.norm = nn.LayerNorm(width, eps)
        projection = architecture.projection
        self.projection = nn.Linear(width, projection) if projection else nn.Identity()
        self.requires_grad_(False).eval()

    def forward(
        self,
        images: Tensor,  # (B, H, W, 3), uint8
        prompts: Tensor | None = None,  # (depth, P, D)
        mask: Tensor | None = None,  # (1 or B, T, T+P): tokens read tokens, then prompts
    ) -> Tensor:
        return self.encode(self.tokenise(images), prompts, mask)

    def encode(
        self, tokens: Tensor, prompts: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        for index in range(len(self.blocks)):
            tokens = self.run_block(
                index, tokens, mask, None if prompts is None else prompts[index]
            )
        return self.pool(tokens)

    def run_block(
        self, index: int, tokens: Tensor, mask: Tensor | None, prompts: Tensor | None = None
    ) -> Tensor:
        """The last block is run for the class token alone, where the feature needs no other."""
        first_only = self.architecture.pooling == "class_token" and index == len(self.blocks) - 1
        return self.blocks[index](
            tokens, prompts, None if mask is None else mask[:, None], first_only
        )

    def tokenise_with(self, images: Tensor, prompts: Tensor) -> Tensor:
        """Append (P, D) prompts as ordinary tokens without positions, whose outputs flow on."""
        tokens = self.tokenise(images)
        return torch.cat([tokens, self.input_norm(prompts).expand(tokens.shape[0], -1, -1)], dim=1)

    def normalise(self, images: Tensor) -> Tensor:
        pixels = images.to(self.positions.dtype)  # first, as TensorRT can only cast uint8
        mean = 255 * pixels.new_tensor(self.architecture.mean)[:, None, None]
        std = 255 * pixels.new_tensor(self.architecture.std)[:, None, None]
        return (pixels.permute(0, 3, 1, 2) - mean) / std  # (B, 3, H, W)

    def tokenise(self, images: Tensor) -> Tensor:
        tokens = self.patches(self.normalise(images)).flatten(2).transpose(1, 2) + self.positions
        if self.architecture.prefix_tokens:
            tokens = torch.cat([self.prefix.expand(tokens.shape[0], -1, -1), tokens], dim=1)
        return self.input_norm(tokens)  # (B, T, D)

    def pool(self, tokens: Tensor) -> Tensor:
        patches = tokens[:, self.architecture.prefix_tokens : self.architecture.tokens]
        match self.architecture.pooling:
            case "class_token":
                feature = self.norm(tokens[:, 0])
            case "norm_then_mean":
                feature = self.norm(patches).mean(1)
            case "mean_then_norm":
                feature = self.norm(patches.mean(1))
        return self.projection(feature)  # (B, embedding width)

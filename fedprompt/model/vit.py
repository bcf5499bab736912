"""A plain vision transformer, from raw pixels to a feature, with optional deep prompts.

Its pre-norm blocks read prompts as extra keys and values. CLIP's text tower has the same blocks.
A block may also take an adapter, a low-rank change beside its MLP. Both are inputs, not weights.
Shapes: B batch, T tokens, Q the tokens whose outputs are wanted, P prompts, D width, H heads,
R the adapters' rank.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedprompt.core.architecture import Activation, Architecture, Transformer

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
}


T = TypeVar("T", bound="Tower")


class Tower(nn.Module):
    """A frozen stack of blocks, built from its architecture alone."""

    @classmethod
    def from_weights(cls: type[T], architecture: Transformer, weights: Mapping[str, Tensor]) -> T:
        with torch.device("meta"):  # skips a random start that would only be overwritten
            model = cls(architecture)
        model.load_state_dict(weights, assign=True)
        return model.requires_grad_(False).eval()


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.head_width = width // heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def forward(
        self, readers: Tensor, tokens: Tensor, prompts: Tensor | None, mask: Tensor | None
    ) -> Tensor:
        value = self._project(self.value, tokens, prompts)  # (B, H, T+P, D/H)
        if torch.onnx.is_in_onnx_export() or (value.is_cpu and value.dtype == torch.bfloat16):
            # Spelt out, because some TensorRT releases build torch's fused form wrongly. With one
            # type throughout, it is the pattern that engines fuse by themselves. On a CPU, the
            # fused form's backward pass in bfloat16 takes five times as long.
            mixed = self.weights(readers, tokens, prompts, mask) @ value
        else:
            query = self._split_heads(self.query(readers))  # (B, H, Q, D/H)
            key = self._project(self.key, tokens, prompts)
            mask = None if mask is None else _as(mask, query.dtype)
            mixed = F.scaled_dot_product_attention(query, key, value, mask)
        return self.out(mixed.transpose(1, 2).flatten(2))  # (B, Q, D)

    def weights(
        self, readers: Tensor, tokens: Tensor, prompts: Tensor | None, mask: Tensor | None
    ) -> Tensor:
        """(B, H, Q, T+P)"""
        query = self._split_heads(self.query(readers)) * self.head_width**-0.5
        scores = query @ self._project(self.key, tokens, prompts).transpose(2, 3)
        return (scores if mask is None else scores + _as(mask, scores.dtype)).softmax(-1)

    def _project(self, layer: nn.Linear, tokens: Tensor, prompts: Tensor | None) -> Tensor:
        projected = layer(tokens)
        if prompts is not None:
            # Once for the whole batch. With two axes, ONNX would store a second, turned weight.
            shared = layer(prompts[None]).expand(tokens.shape[0], -1, -1)  # (P, D) -> (B, P, D)
            projected = torch.cat([projected, shared], dim=1)
        return self._split_heads(projected)

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.reshape(-1, x.shape[1], self.heads, self.head_width).transpose(1, 2)


class Adapter(nn.Module):
    """A parallel adapter (He et al., ICLR 2022) with no activation. Its factors are an input.

    One beside the MLP costs far less to serve than a low-rank change to every linear layer, which
    would keep engines from fusing those layers.
    """

    def forward(self, normed: Tensor, factors: Tensor) -> Tensor:
        down, up = factors[0], factors[1]  # each (R, D)
        return normed @ down.T @ up


class Block(nn.Module):
    def __init__(self, architecture: Transformer) -> None:
        super().__init__()
        width = architecture.width
        self.attention_norm = nn.LayerNorm(width, architecture.norm_eps)
        self.attention = Attention(width, architecture.heads)
        self.mlp_norm = nn.LayerNorm(width, architecture.norm_eps)
        self.mlp_in = nn.Linear(width, architecture.mlp_width)
        self.mlp_out = nn.Linear(architecture.mlp_width, width)
        self.activation = ACTIVATIONS[architecture.activation]
        self.adapter = Adapter()

    def forward(
        self,
        tokens: Tensor,  # (B, T, D)
        prompts: Tensor | None = None,  # (P, D)
        mask: Tensor | None = None,  # (1 or B, 1, T, T+P), added to the attention logits
        first_only: bool = False,
        factors: Tensor | None = None,  # (2, R, D), of the adapter
    ) -> Tensor:
        inner, outer = self.mlp_in.weight.dtype, tokens.dtype  # they differ after `narrow`
        readers = normed = _as(self.attention_norm(tokens), inner)
        if prompts is not None:
            prompts = _as(self.attention_norm(prompts), inner)
        if first_only:
            tokens, readers = tokens[:, :1], normed[:, :1]
            mask = None if mask is None else mask[:, :, :1]
        tokens = tokens + _as(self.attention(readers, normed, prompts, mask), outer)
        normed = _as(self.mlp_norm(tokens), inner)
        tokens = tokens + _as(self.mlp_out(self.activation(self.mlp_in(normed))), outer)
        if factors is None:
            return tokens
        return tokens + _as(self.adapter(normed, _as(factors, inner)), outer)


def narrow(model: nn.Module, dtype: torch.dtype) -> None:
    """Mixed precision: the blocks' matrix products go to 16 bits, in place.

    The norms and the sum that runs through the blocks, where large values live, stay in float32.
    """
    for block in model.modules():
        if isinstance(block, Block):
            for layer in (block.attention, block.mlp_in, block.mlp_out):
                layer.to(dtype)


def _as(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)  # a plain .to() would leave a Cast in every graph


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
        adapters: Tensor | None = None,  # (depth, 2, R, D)
    ) -> Tensor:
        return self.encode(self.tokenise(images), prompts, mask, adapters)

    def encode(
        self,
        tokens: Tensor,
        prompts: Tensor | None = None,
        mask: Tensor | None = None,
        adapters: Tensor | None = None,
    ) -> Tensor:
        for index in range(len(self.blocks)):
            own = (None if learnt is None else learnt[index] for learnt in (prompts, adapters))
            tokens = self.run_block(index, tokens, mask, *own)
        return self.pool(tokens)

    def run_block(
        self,
        index: int,
        tokens: Tensor,
        mask: Tensor | None,
        prompts: Tensor | None = None,
        factors: Tensor | None = None,
    ) -> Tensor:
        """The last block is run for the class token alone, where the feature needs no other."""
        first_only = self.architecture.pooling == "class_token" and index == len(self.blocks) - 1
        return self.blocks[index](
            tokens, prompts, None if mask is None else mask[:, None], first_only, factors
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

"""A pre-norm transformer block that can read prompts as extra keys and values.

Shapes: B batch, T tokens, Q the tokens whose outputs are wanted, P prompts, D width, H heads.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedprompt.core.architecture import Activation, Transformer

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
        if torch.onnx.is_in_onnx_export():
            # Spelt out, because some TensorRT releases build torch's fused form wrongly. With one
            # type throughout, it is the pattern that engines fuse by themselves.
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

    def forward(
        self,
        tokens: Tensor,  # (B, T, D)
        prompts: Tensor | None = None,  # (P, D)
        mask: Tensor | None = None,  # (1 or B, 1, T, T+P), added to the attention logits
        first_only: bool = False,
    ) -> Tensor:
        inner, outer = self.mlp_in.weight.dtype, tokens.dtype  # they differ after `narrow`
        readers = normed = _as(self.attention_norm(tokens), inner)
        if prompts is not None:
            prompts = _as(self.attention_norm(prompts), inner)
        if first_only:
            tokens, readers = tokens[:, :1], normed[:, :1]
            mask = None if mask is None else mask[:, :, :1]
        tokens = tokens + _as(self.attention(readers, normed, prompts, mask), outer)
        hidden = self.activation(self.mlp_in(_as(self.mlp_norm(tokens), inner)))
        return tokens + _as(self.mlp_out(hidden), outer)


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

"""CLIP's text tower, with prompts as tokens and no mask of its own."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedprompt.core.architecture import TextArchitecture
from fedprompt.model.vit import Block, Tower


class TextTransformer(Tower):
    def __init__(self, architecture: TextArchitecture) -> None:
        super().__init__()
        width = architecture.width
        self.words = nn.Parameter(torch.empty(architecture.vocabulary, width))
        self.positions = nn.Parameter(torch.empty(architecture.context, width))
        self.blocks = nn.ModuleList(Block(architecture) for _ in range(architecture.depth))
        self.norm = nn.LayerNorm(width, architecture.norm_eps)
        self.projection = nn.Linear(width, architecture.projection)

    def forward(
        self,
        ids: Tensor,  # (C, S), as in formats/sentences.py
        prompts: Tensor,  # (P, D)
        mask: Tensor,  # (C, S, S)
    ) -> Tensor:
        is_word = (ids >= 0)[..., None]
        words = F.embedding(ids.clamp(min=0), self.words)
        tokens = torch.where(is_word, words, F.embedding((-1 - ids).clamp(min=0), prompts))
        tokens = tokens + self.positions[: ids.shape[1]]  # (C, S, D)
        for block in self.blocks:
            tokens = block(tokens, mask=mask[:, None])
        end = ids.int().argmax(1)  # older ONNX Runtimes have no ArgMax of int64
        end = end[:, None, None].expand(-1, 1, tokens.shape[2])
        return self.projection(self.norm(tokens.gather(1, end)[:, 0]))  # (C, embedding width)

"""Methods whose head is a trained linear layer over the bundle's classes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from fedprompt.core.architecture import ModelSpec
from fedprompt.core.errors import FedPromptError
from fedprompt.core.seeding import seeded_rng
from fedprompt.formats.bundle import Shapes
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import ClassTuning, Options, Tuning
from fedprompt.methods.classifying.base import ClassifyingMethod, Head, Serving

if TYPE_CHECKING:
    from fedprompt.model.towers import Towers

_PROMPT_RANGE = 0.0625  # VPT's, for 16-pixel patches


class LinearTuning(ClassTuning):
    optimiser: Literal["sgd", "adam"] = "adam"
    learning_rate: float = Field(default=0.01, gt=0, le=10)
    head_learning_rate: float = Field(default=0.003, gt=0, le=10)
    """That of the linear head."""

    def rate_of(self, tensor: str) -> float:
        return self.head_learning_rate if tensor.startswith("head") else self.learning_rate


class LinearHeadMethod(ClassifyingMethod[Options, Tuning]):
    def first_tensors(self, towers: Towers, options: Options, seed: int) -> Tensors:
        """Prompts start small and random, and all else at zero."""
        return {
            name: (
                seeded_rng(seed, name).uniform(-_PROMPT_RANGE, _PROMPT_RANGE, shape)
                if name.endswith("prompts")
                else np.zeros(shape)
            ).astype(np.float32)
            for name, shape in self.shapes(towers.spec, options).items()
        }

    def head(self, options: Options, serving: Serving) -> Head:
        tensors = serving.tensors

        def logits(features: np.ndarray) -> np.ndarray:
            if tensors is None:
                raise FedPromptError(
                    f"{self.name} cannot classify without prompts, which hold its trained head. "
                    "Give a prompt file, such as latest.safetensors from `fedprompt serve`."
                )
            return features @ tensors["head"].T + tensors["head_bias"]

        return logits


def head_shapes(spec: ModelSpec) -> Shapes:
    classes = len(spec.classes)
    return {"head": (classes, spec.architecture.embedding_width), "head_bias": (classes,)}

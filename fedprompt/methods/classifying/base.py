"""A method that classifies: it adds a head, which turns the engine's features into logits."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np
from pydantic import Field

from fedprompt.core.architecture import BLOCKED, Architecture, ModelSpec, Size
from fedprompt.core.errors import FedPromptError
from fedprompt.core.seeding import seeded_rng
from fedprompt.formats.bundle import Shapes
from fedprompt.formats.sentences import Tokenizer
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import ClassTuning, Head, Method, Options, Tuning

if TYPE_CHECKING:
    from fedprompt.model.towers import Towers

PRIOR = "prior"  # in a device's local state: its share of each of the bundle's classes
_USUAL_SIDE = 224

_PROMPT_RANGE = 0.0625  # VPT's, for 16-pixel patches


class TextEngine(Protocol):
    tokenizer: Tokenizer

    def encode(self, ids: np.ndarray, prompts: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Unit vectors, one for each sentence."""


@dataclass(frozen=True, kw_only=True)
class Serving:
    spec: ModelSpec
    tensors: Tensors | None  # None for the bare backbone
    local_state: Tensors
    classes: Sequence[str]  # the bundle's, unless the method uses text
    text: TextEngine | None


class ClassifyingMethod(Method[Options, Tuning]):
    def default_size(self, native: Architecture) -> Size:
        # DINOv2 is published at 518, but is used at 224 like the others.
        side = _USUAL_SIDE if min(native.size) > 2 * _USUAL_SIDE else min(native.size)
        return side, side

    @abstractmethod
    def head(self, options: Options, serving: Serving) -> Head:
        """Do all the work that needs no image, and return the rest. No torch."""


def log_prior(spec: ModelSpec, local_state: Tensors) -> np.ndarray:
    """Uniform when the device has none. A class that it lacks is blocked outright."""
    prior = local_state.get(PRIOR, np.ones(len(spec.classes), np.float32))
    return np.log(prior, out=np.full_like(prior, BLOCKED), where=prior > 0)


def key_mask(architecture: Architecture, hidden: Sequence[bool]) -> np.ndarray:
    """(1, 1, T+P), the same for every reader: all of the image, and each prompt unless hidden."""
    blocked = np.r_[np.zeros(architecture.tokens, bool), hidden]
    return np.where(blocked, BLOCKED, 0).astype(np.float32)[None, None]


class LinearTuning(ClassTuning):
    optimiser: Literal["sgd", "adam"] = "adam"
    learning_rate: float = Field(default=0.01, gt=0, le=10)
    head_learning_rate: float = Field(default=0.003, gt=0, le=10)
    """That of the linear head."""

    def rate_of(self, tensor: str) -> float:
        return self.head_learning_rate if tensor.startswith("head") else self.learning_rate


class LinearHeadMethod(ClassifyingMethod[Options, Tuning]):
    """A method whose head is a trained linear layer over the bundle's classes."""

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

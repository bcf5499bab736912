"""A method that classifies: it adds a head, which turns the engine's features into logits."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedprompt.core.architecture import BLOCKED, Architecture, ModelSpec, Size
from fedprompt.formats.sentences import Tokenizer
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import Head, Method, Options, Tuning

PRIOR = "prior"  # in a device's local state: its share of each of the bundle's classes
_USUAL_SIDE = 224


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

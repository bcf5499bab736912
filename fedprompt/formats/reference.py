"""Inputs and their right outputs, stored in a bundle so that any engine can be checked at load."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from fedprompt.core.files import read_bytes
from fedprompt.core.records import Versioned
from fedprompt.formats.bundle import REFERENCES, Bundle
from fedprompt.formats.tensorfile import Tensors, decode_tensors, encode_tensors, prefixed, under

IMAGES = "images"  # the one input of an image graph that has a batch axis
PROMPTS = "prompts"
ADAPTERS = "adapters"
LEARNT = (PROMPTS, ADAPTERS)  # the inputs that change only at a swap
FEATURES = "features"  # every graph's output


class _Header(Versioned):
    kind: Literal["reference"] = "reference"
    tolerances: list[PositiveFloat]


@dataclass(frozen=True, kw_only=True)
class Reference:
    """One input of a graph, with the output that an engine must give."""

    inputs: Tensors
    features: np.ndarray  # from torch, in float32
    tolerance: float  # of the relative error

    def at_batch(self, batch: int) -> "Reference":
        """The same images, repeated or cut to a batch of that size."""
        rows = np.arange(batch) % len(self.features)
        inputs = self.inputs | {IMAGES: self.inputs[IMAGES][rows]}
        return replace(self, inputs=inputs, features=self.features[rows])

    def error_of(self, run: Callable[[Tensors], np.ndarray]) -> float:
        """The worst relative error of any feature. Infinite if one is not a number."""
        found = run(self.inputs)
        if found.shape != self.features.shape or not np.isfinite(found).all():
            return np.inf
        difference = np.linalg.norm(found - self.features, axis=-1)
        return float(np.max(difference / np.linalg.norm(self.features, axis=-1)))


def load_references(bundle: Bundle, graph: str) -> list[Reference]:
    path = bundle.checked_path(REFERENCES[graph])
    header, tensors = decode_tensors(_Header, read_bytes(path), path)
    return [
        Reference(
            inputs=under(f"{index}/inputs/", tensors),
            features=tensors[f"{index}/{FEATURES}"],
            tolerance=tolerance,
        )
        for index, tolerance in enumerate(header.tolerances)
    ]


def encode_references(references: Sequence[Reference]) -> bytes:
    tensors: Tensors = {}
    for index, reference in enumerate(references):
        tensors |= prefixed(f"{index}/inputs/", reference.inputs)
        tensors[f"{index}/{FEATURES}"] = reference.features
    return encode_tensors(_Header(tolerances=[r.tolerance for r in references]), tensors)

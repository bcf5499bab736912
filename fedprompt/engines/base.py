"""What every engine takes and gives."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from fedprompt.core.bundle import Precision
from fedprompt.core.errors import FedPromptError, is_installed
from fedprompt.core.reference import Reference
from fedprompt.core.tensorfile import Tensors

USUAL_BATCH, MAX_BATCH = 8, 32  # TensorRT's optimisation profile; a larger batch is split


@dataclass(frozen=True, kw_only=True)
class Graph:
    path: Path
    sha256: str
    precision: Precision
    references: list[Reference]  # which also show each input's type and shape


class Engine(Protocol):
    description: str  # what runs the graph, and why if there was a choice

    def run(self, inputs: Tensors) -> np.ndarray:
        """From the graph's inputs to its features. Any number of threads may call at once.

        Arrays other than the images must never be changed in place: a GPU keeps its copy of one
        for as long as the same object is passed.
        """


class NotHereError(FedPromptError):
    """An engine does not suit this machine or bundle. To `auto` that is no fault."""

    def __init__(self, engine: str, cause: str, remedy: str) -> None:
        super().__init__(
            f"Cannot use the engine {engine!r}: {cause}. {remedy}, or choose another --engine."
        )
        self.cause, self.remedy = cause, remedy


def require_modules(engine: str, extra: str, *modules: str) -> None:
    for module in modules:
        if not is_installed(module):
            cause = "not installed" if module == engine else f"{module} is not installed"
            raise NotHereError(engine, cause, f"Install the {extra!r} extra")

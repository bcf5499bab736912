"""What every engine takes and gives."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedprompt.core.errors import FedPromptError, is_installed
from fedprompt.formats.tensorfile import Tensors

# A backbone's optimisation profile in TensorRT. A larger batch is split.
USUAL_BATCH = 8
MAX_BATCH = 32

_LARGE_BYTES = 5_000_000


class Batches(NamedTuple):
    """The batch sizes that an engine is built for."""

    least: int
    usual: int
    most: int


@dataclass(frozen=True, kw_only=True)
class Graph:
    """An ONNX file, and the calls that an engine must be ready for."""

    path: Path
    sha256: str
    batches: Batches
    batched: tuple[str, ...]  # the inputs that have a batch axis, as every output has
    # One call at the largest batch, for its names, types and shapes.
    inputs: Tensors
    outputs: Tensors
    allows_bf16: bool = False  # on a CPU that has it, which is then nearly twice as fast
    fused: Path | None = None  # the same graph, with ONNX Runtime's own attention
    has_fixed_steps: bool = True  # no shape inside it depends on the inputs' values

    @property
    def is_large(self) -> bool:
        """A call to a small one is too short to time, or to be worth speeding up."""
        return self.path.stat().st_size >= _LARGE_BYTES


class Engine(ABC):
    """Runs one graph. Any number of threads may call at once.

    An input without a batch axis must never be changed in place: TensorRT keeps its copy of one for
    as long as the same object is passed.
    """

    description: str  # what runs the graph, and why if there was a choice
    is_on_gpu = False  # then the cores are free to prepare its inputs

    @abstractmethod
    def run_all(self, inputs: Tensors) -> Tensors:
        """Every output, in the graph's order."""

    def run(self, inputs: Tensors) -> np.ndarray:
        """The first output, which in a bundle's graphs is the features."""
        return next(iter(self.run_all(inputs).values()))


class NotHereError(FedPromptError):
    """An engine does not suit this machine or bundle. To `auto` that is no fault."""

    def __init__(self, engine: str, cause: str, remedy: str) -> None:
        super().__init__(
            f"Cannot use the engine {engine!r}: {cause}. {remedy}, or choose another --engine."
        )
        self.cause = cause
        self.remedy = remedy


def require_modules(engine: str, extra: str, *modules: str) -> None:
    for module in modules:
        if not is_installed(module):
            cause = "not installed" if module == engine else f"{module} is not installed"
            raise NotHereError(engine, cause, f"Install the {extra!r} extra")


def version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def niceness() -> int:
    """That of the calling thread on Linux, and of the process elsewhere."""
    return os.getpriority(os.PRIO_PROCESS, 0)


def cache_folder() -> Path:
    """Where files that can be built or fetched again are kept."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fedprompt")
    return Path(os.environ.get("FEDPROMPT_CACHE") or usual).expanduser()

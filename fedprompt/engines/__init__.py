"""Running a bundle's graph. No torch."""

from pathlib import Path
from typing import Protocol

import numpy as np

from fedprompt.core.errors import FedPromptError, require_extra
from fedprompt.core.records import suggest
from fedprompt.core.tensorfile import Tensors

ENGINES = ("auto", "cpu", "cuda")


class Engine(Protocol):
    description: str  # what runs the graph, and why if there was a choice

    def run(self, inputs: Tensors) -> np.ndarray:
        """From the graph's inputs to its features. Any number of threads may call at once."""


def open_engine(graph: Path, name: str = "auto", threads: int | None = None) -> Engine:
    """`auto` takes the best engine that works. One asked for by name works, or is an error."""
    if name not in ENGINES:
        raise FedPromptError(f"Unknown engine {name!r}. {suggest(name, ENGINES)}")
    require_extra("cpu", "Serving")
    from fedprompt.engines.onnx_runtime import OnnxRuntimeEngine

    if name != "auto":
        return OnnxRuntimeEngine(graph, name, threads)
    try:
        return OnnxRuntimeEngine(graph, "cuda", threads)
    except FedPromptError:
        engine = OnnxRuntimeEngine(graph, "cpu", threads)
        engine.description += ", as it cannot use CUDA here"
        return engine

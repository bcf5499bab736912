"""ONNX Runtime, on the CPU."""

from dataclasses import dataclass
from pathlib import Path

import onnxruntime

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.engines.base import Engine
from fedprompt.formats.tensorfile import Tensors

_FATAL_ONLY = 4  # its errors are raised too


@dataclass(frozen=True)
class DeclaredInput:
    """An input as the graph declares it."""

    type: str  # ONNX's name, such as float or uint8
    shape: tuple[int | None, ...]  # None for a free axis


class CpuEngine(Engine):
    """The engine that runs everywhere. It can also say what a graph declares."""

    def __init__(self, graph: Path, threads: int) -> None:
        self._session = open_session(graph, threads, "CPUExecutionProvider", {})
        self._outputs = [output.name for output in self._session.get_outputs()]
        self.description = f"ONNX Runtime {onnxruntime.__version__} on CPU"

    def run_all(self, inputs: Tensors) -> Tensors:
        return dict(zip(self._outputs, self._session.run(None, inputs), strict=True))

    def metadata(self) -> dict[str, str]:
        return self._session.get_modelmeta().custom_metadata_map

    def declared_inputs(self) -> dict[str, DeclaredInput]:
        return {
            value.name: DeclaredInput(
                type=value.type.removeprefix("tensor(").removesuffix(")"),
                shape=tuple(n if isinstance(n, int) and n > 0 else None for n in value.shape),
            )
            for value in self._session.get_inputs()
        }


def open_session(
    graph: Path, threads: int, provider: str, settings: dict[str, str], batch: int | None = None
) -> onnxruntime.InferenceSession:
    """Open a graph. With its `batch` fixed, the nodes that work out shapes fold away."""
    options = onnxruntime.SessionOptions()
    if batch:
        options.add_free_dimension_override_by_name("batch", batch)
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    # Threads that spin between calls would take the cores from tuning.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        session = onnxruntime.InferenceSession(graph, options, [(provider, settings)])
    except Exception as error:
        raise FedPromptError(
            f"ONNX Runtime cannot load {graph}: {first_line(error)}. "
            "Upgrade onnxruntime, or export it again."
        ) from error
    session.disable_fallback()
    return session

"""ONNX Runtime, on the CPU or on CUDA."""

import io
import logging
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.engines.base import Engine, Graph, NotHereError
from fedprompt.formats.tensorfile import Tensors

log = logging.getLogger(__name__)

CUDA_PROVIDER = "CUDAExecutionProvider"
_FATAL_ONLY = 4  # its errors are raised too


@dataclass(frozen=True)
class DeclaredInput:
    """An input as the graph declares it."""

    type: str  # ONNX's name, such as float or uint8
    shape: tuple[int | None, ...]  # None for a free axis


class CpuEngine(Engine):
    """The engine that runs everywhere. It can also say what a graph declares."""

    def __init__(self, graph: Path, threads: int) -> None:
        self._session = _open_session(graph, threads, "CPUExecutionProvider")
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


class CudaEngine(Engine):
    """Only the batch crosses to the GPU on every call."""

    def __init__(self, graph: Graph, threads: int) -> None:
        if CUDA_PROVIDER not in onnxruntime.get_available_providers():
            raise NotHereError(
                "cuda", "onnxruntime is the CPU build", "Install the 'gpu' extra in its place"
            )
        _preload_cuda()
        # TF32 would move embeddings by more than the reference check allows.
        self._session = _open_session(graph.path, threads, CUDA_PROVIDER, use_tf32="0")
        if CUDA_PROVIDER not in self._session.get_providers():  # it only warns, then uses the CPU
            raise FedPromptError(
                "ONNX Runtime cannot start CUDA. Run `fedprompt doctor`, and check the driver."
            )
        self._batched = graph.batched
        self._outputs = list(graph.outputs)
        self._resident: dict[str, tuple[np.ndarray, onnxruntime.OrtValue]] = {}
        self.description = f"ONNX Runtime {onnxruntime.__version__} on CUDA"

    def run_all(self, inputs: Tensors) -> Tensors:
        try:
            # New prompts get new buffers, so a call on another thread keeps the ones it bound.
            held = {
                name: self._on_gpu(name, array)
                for name, array in inputs.items()
                if name not in self._batched
            }
            binding = self._session.io_binding()
            for name, value in held.items():
                binding.bind_ortvalue_input(name, value)
            for name in self._batched:
                binding.bind_cpu_input(name, inputs[name])
            for name in self._outputs:
                binding.bind_output(name)
            self._session.run_with_iobinding(binding)
            return dict(zip(self._outputs, binding.copy_outputs_to_cpu(), strict=True))
        except Exception as error:  # its errors share no base class
            raise FedPromptError(
                f"{self.description} failed: {first_line(error)}. Run `fedprompt doctor`."
            ) from error

    def _on_gpu(self, name: str, array: np.ndarray) -> onnxruntime.OrtValue:
        entry = self._resident.get(name)
        if entry is None or entry[0] is not array:
            value = onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array), "cuda", 0)
            self._resident[name] = entry = array, value
        return entry[1]


def _preload_cuda() -> None:
    """Find the CUDA libraries that pip installed. What it prints would break a command's JSON."""
    if hasattr(onnxruntime, "preload_dlls"):
        with redirect_stdout(io.StringIO()) as printed:
            onnxruntime.preload_dlls()
        for line in printed.getvalue().splitlines():
            log.info("ONNX Runtime: %s", line)


def _open_session(
    graph: Path, threads: int, provider: str, **settings: str
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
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

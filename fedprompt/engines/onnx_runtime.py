"""ONNX Runtime, on the CPU or on CUDA."""

import io
import logging
import threading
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
    """A session for each of a few batch sizes, to which a call is padded. Calls take turns.

    A session plans its convolutions anew whenever the batch size changes, which takes several
    times as long as a call.

    Every input crosses to the GPU inside the call, where ONNX Runtime orders the copy before the
    kernels that read it. With I/O binding, nothing orders them unless the whole GPU is waited for,
    and overlapping calls gave wrong outputs on a busy one.
    """

    is_on_gpu = True

    def __init__(self, graph: Graph, threads: int) -> None:
        if CUDA_PROVIDER not in onnxruntime.get_available_providers():
            raise NotHereError(
                "cuda", "onnxruntime is the CPU build", "Install the 'gpu' extra in its place"
            )
        _preload_cuda()
        self._sessions = {size: _open_on_cuda(graph, threads) for size in sorted({*graph.batches})}
        self._batched = graph.batched
        self._outputs = list(graph.outputs)
        self._lock = threading.Lock()
        self.description = f"ONNX Runtime {onnxruntime.__version__} on CUDA"

    def run_all(self, inputs: Tensors) -> Tensors:
        batch = len(inputs[self._batched[0]])
        size = min(own for own in self._sessions if own >= batch)
        if size > batch:
            rows = np.arange(size) % batch
            inputs = inputs | {name: inputs[name][rows] for name in self._batched}
        try:
            with self._lock:
                found = self._sessions[size].run(self._outputs, inputs)
        except Exception as error:  # its errors share no base class
            raise FedPromptError(
                f"{self.description} failed: {first_line(error)}. Run `fedprompt doctor`."
            ) from error
        return {name: output[:batch] for name, output in zip(self._outputs, found, strict=True)}


def _open_on_cuda(graph: Graph, threads: int) -> onnxruntime.InferenceSession:
    # TF32 would move a float32 graph's outputs by more than its check allows. But turning it off
    # also takes the tensor cores from convolutions in float16, beside which it loses nothing.
    is_half = any(own.dtype == np.float16 for own in (graph.inputs | graph.outputs).values())
    session = _open_session(graph.path, threads, CUDA_PROVIDER, use_tf32=str(int(is_half)))
    if CUDA_PROVIDER not in session.get_providers():  # it only warns, then uses the CPU
        raise FedPromptError(
            "ONNX Runtime cannot start CUDA. Run `fedprompt doctor`, and check the driver."
        )
    return session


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

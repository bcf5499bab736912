"""ONNX Runtime on CUDA.

A session plans its convolutions anew whenever the batch size changes, which takes several times as
long as a call. So there is a session for each of a few sizes, to which a call is padded.

Each session is first opened in its plain form. A faster form, with fused attention or replayed from
a CUDA graph, takes its place only if it gives the same outputs.

All work on the GPU is done by one thread, a call at a time. No buffer is then in use while new
prompts are written to it, and ONNX Runtime keeps a CUDA graph for the thread that captured it.
"""

import io
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.machine import wants_cuda_graphs
from fedprompt.engines.base import Engine, Graph, NotHereError
from fedprompt.engines.onnx_runtime import open_session
from fedprompt.formats.tensorfile import Tensors

log = logging.getLogger(__name__)

_PROVIDER = "CUDAExecutionProvider"
_CALLS_TO_CAPTURE = 3  # it makes two plain ones first
_TOLERANCE = 1e-3  # of the relative error, against the plain form
_HALF_TOLERANCE = 1e-2


class CudaEngine(Engine):
    """A session for each of a few batch sizes, and the one thread that runs them."""

    is_on_gpu = True

    def __init__(self, graph: Graph, threads: int) -> None:
        if _PROVIDER not in onnxruntime.get_available_providers():
            raise NotHereError(
                "cuda", "onnxruntime is the CPU build", "Install the 'gpu' extra in its place"
            )
        _preload_cuda()
        self.description = f"ONNX Runtime {onnxruntime.__version__} on CUDA"
        self._batched = graph.batched
        self._thread = ThreadPoolExecutor(1, "cuda")
        self._sessions = {
            size: self._thread.submit(_open_fastest, graph, size, threads).result()
            for size in sorted({*graph.batches})
        }
        self.description += self._sessions[graph.batches.least].form

    def run_all(self, inputs: Tensors) -> Tensors:
        batch = len(inputs[self._batched[0]])
        size = min(own for own in self._sessions if own >= batch)
        if size > batch:
            rows = np.arange(size) % batch
            inputs = inputs | {name: inputs[name][rows] for name in self._batched}
        try:
            found = self._thread.submit(self._sessions[size], inputs).result()
        except Exception as error:  # its errors share no base class
            raise FedPromptError(
                f"{self.description} failed: {first_line(error)}. Run `fedprompt doctor`."
            ) from error
        return {name: output[:batch] for name, output in found.items()}


class _Session:
    """Runs one batch size. Every input crosses to the GPU inside the call."""

    def __init__(self, graph: Graph, path: Path, size: int, threads: int, **settings: str) -> None:
        # TF32 would move a float32 graph's outputs by more than its check allows. But turning it
        # off also takes the tensor cores from convolutions in float16.
        settings["use_tf32"] = str(int(_is_half(graph)))
        self._session = open_session(path, threads, _PROVIDER, settings, batch=size)
        if _PROVIDER not in self._session.get_providers():  # it only warns, then uses the CPU
            raise FedPromptError(
                "ONNX Runtime cannot start CUDA. Run `fedprompt doctor`, and check the driver."
            )
        self._names = list(graph.outputs)
        self.form = ", with fused attention" if path == graph.fused else ""

    def __call__(self, inputs: Tensors) -> Tensors:
        return dict(zip(self._names, self._session.run(self._names, inputs), strict=True))


class _ReplayedSession(_Session):
    """Launches a whole pass as one CUDA graph, between buffers that stay on the GPU."""

    def __init__(self, graph: Graph, path: Path, size: int, threads: int) -> None:
        super().__init__(graph, path, size, threads, enable_cuda_graph="1")
        self.form += ", from CUDA graphs"
        self._batched = graph.batched
        self._resident: Tensors = {}
        self._inputs = {name: _zeros_on_gpu(own) for name, own in _example(graph, size).items()}
        self._outputs = {name: _zeros_on_gpu(own[:size]) for name, own in graph.outputs.items()}
        self._fence = _zeros_on_gpu(np.empty(1, np.float32))
        self._binding = self._session.io_binding()
        for name, buffer in self._inputs.items():
            self._binding.bind_ortvalue_input(name, buffer)
        for name, buffer in self._outputs.items():
            self._binding.bind_ortvalue_output(name, buffer)
        for _ in range(_CALLS_TO_CAPTURE):  # on zeros, so that a replay of stale inputs shows
            self({})

    def __call__(self, inputs: Tensors) -> Tensors:
        resident, self._resident = self._resident, {}  # unknown, should this call fail
        for name, array in inputs.items():
            if resident.get(name) is not array:
                self._inputs[name].update_inplace(np.ascontiguousarray(array))
        # The graph's stream does not wait for those copies, but a copy back does. Waiting for the
        # whole GPU would also wait for tuning.
        self._fence.numpy()
        self._session.run_with_iobinding(self._binding)
        self._resident = {name: own for name, own in inputs.items() if name not in self._batched}
        return {name: buffer.numpy() for name, buffer in self._outputs.items()}


def _open_fastest(graph: Graph, size: int, threads: int) -> _Session:
    plain = _Session(graph, graph.path, size, threads)
    # Launching costs the same for any batch, so it matters only beside a small one.
    may_replay = wants_cuda_graphs() and graph.has_fixed_steps and size <= graph.batches.usual
    kinds = [_ReplayedSession, _Session] if may_replay else [_Session]
    paths = [graph.fused, graph.path] if graph.fused else [graph.path]
    *faster, _ = product(kinds, paths)
    example = _example(graph, size)
    for kind, path in faster:
        try:
            session = kind(graph, path, size, threads)
            _check(session(example), plain(example), _is_half(graph))
            return session
        except Exception as error:  # a release that lacks a call or an operator raises anything
            how = "from a CUDA graph" if kind is _ReplayedSession else "with fused attention"
            cause = first_line(error)
            log.warning("Batch %d of %s does not run %s: %s.", size, path.name, how, cause)
    return plain


def _check(found: Tensors, expected: Tensors, is_half: bool) -> None:
    tolerance = _HALF_TOLERANCE if is_half else _TOLERANCE
    for name, output in expected.items():
        right = output.astype(np.float64)
        if not np.linalg.norm(found[name] - right) <= tolerance * np.linalg.norm(right):
            raise FedPromptError(f"its output {name} differs from a plain call's")


def _example(graph: Graph, size: int) -> Tensors:
    return graph.inputs | {name: graph.inputs[name][:size] for name in graph.batched}


def _is_half(graph: Graph) -> bool:
    return any(own.dtype == np.float16 for own in (graph.inputs | graph.outputs).values())


def _zeros_on_gpu(like: np.ndarray) -> onnxruntime.OrtValue:
    return onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(like.shape, like.dtype), "cuda", 0)


def _preload_cuda() -> None:
    """Find the CUDA libraries that pip installed. What it prints would break a command's JSON."""
    if hasattr(onnxruntime, "preload_dlls"):
        with redirect_stdout(io.StringIO()) as printed:
            onnxruntime.preload_dlls()
        for line in printed.getvalue().splitlines():
            log.info("ONNX Runtime: %s", line)

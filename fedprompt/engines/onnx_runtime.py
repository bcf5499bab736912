"""ONNX Runtime, on the CPU or on CUDA."""

from pathlib import Path

import numpy as np
import onnxruntime

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.reference import FEATURES, IMAGES
from fedprompt.core.tensorfile import Tensors
from fedprompt.engines.base import NotHereError

CUDA_PROVIDER = "CUDAExecutionProvider"
_ERRORS_ONLY = 3


class CpuEngine:
    def __init__(self, graph: Path, threads: int) -> None:
        self._session = _open_session(graph, threads, "CPUExecutionProvider")
        self.description = f"ONNX Runtime {onnxruntime.__version__} on CPU"

    def run(self, inputs: Tensors) -> np.ndarray:
        return self._session.run(None, inputs)[0]


class CudaEngine:
    """Only the images cross to the GPU on every call."""

    def __init__(self, graph: Path, threads: int) -> None:
        if CUDA_PROVIDER not in onnxruntime.get_available_providers():
            raise NotHereError(
                "cuda", "onnxruntime is the CPU build", "Install the 'gpu' extra in its place"
            )
        # TF32 would move embeddings by more than the reference check allows.
        self._session = _open_session(graph, threads, CUDA_PROVIDER, use_tf32="0")
        if CUDA_PROVIDER not in self._session.get_providers():  # it only warns, then uses the CPU
            raise FedPromptError(
                "ONNX Runtime cannot start CUDA. Run `fedprompt doctor`, and check the driver."
            )
        self._resident: dict[str, tuple[np.ndarray, onnxruntime.OrtValue]] = {}
        self.description = f"ONNX Runtime {onnxruntime.__version__} on CUDA"

    def run(self, inputs: Tensors) -> np.ndarray:
        try:
            # New prompts get new buffers, so a call on another thread keeps the ones it bound.
            held = {name: self._on_gpu(name, a) for name, a in inputs.items() if name != IMAGES}
            binding = self._session.io_binding()
            for name, value in held.items():
                binding.bind_ortvalue_input(name, value)
            binding.bind_cpu_input(IMAGES, inputs[IMAGES])
            binding.bind_output(FEATURES)
            self._session.run_with_iobinding(binding)
            return binding.copy_outputs_to_cpu()[0]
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


def open_fastest(graph: Path, threads: int) -> onnxruntime.InferenceSession:
    """For a graph that is not a bundle's: on CUDA where there is one."""
    has_cuda = CUDA_PROVIDER in onnxruntime.get_available_providers()
    return _open_session(graph, threads, CUDA_PROVIDER if has_cuda else "CPUExecutionProvider")


def _open_session(
    graph: Path, threads: int, provider: str, **settings: str
) -> onnxruntime.InferenceSession:
    if provider == CUDA_PROVIDER and hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()  # finds CUDA libraries that pip installed
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _ERRORS_ONLY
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

"""The ONNX Runtime engine, on the CPU or on CUDA."""

from pathlib import Path

import numpy as np
import onnxruntime

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.machine import usable_cores
from fedprompt.core.tensorfile import Tensors

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_ERRORS_ONLY = 3


class OnnxRuntimeEngine:
    def __init__(self, graph: Path, processor: str, threads: int | None) -> None:
        provider = _PROVIDERS[processor]
        unavailable = FedPromptError(
            f"ONNX Runtime cannot use {processor.upper()} here. Install the 'gpu' extra in place "
            "of the 'cpu' one and check the driver, or choose the engine 'cpu'."
        )
        if provider not in onnxruntime.get_available_providers():
            raise unavailable
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or usable_cores()
        options.log_severity_level = _ERRORS_ONLY
        # Threads that spin between calls would take the cores from tuning.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # TF32 would move embeddings by more than the export's parity check allows.
        settings = {"use_tf32": "0"} if processor == "cuda" else {}
        try:
            self._session = onnxruntime.InferenceSession(graph, options, [(provider, settings)])
        except Exception as error:  # its errors share no base class
            raise FedPromptError(
                f"ONNX Runtime cannot load {graph}: {first_line(error)}. "
                "Upgrade onnxruntime, or export the bundle again."
            ) from error
        if provider not in self._session.get_providers():  # it only warns, then uses the CPU
            raise unavailable
        self._session.disable_fallback()
        self.description = f"ONNX Runtime {onnxruntime.__version__} on {processor.upper()}"

    def run(self, inputs: Tensors) -> np.ndarray:
        return self._session.run(None, inputs)[0]

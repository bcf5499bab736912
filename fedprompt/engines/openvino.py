"""OpenVINO, on the CPU."""

import importlib
import sys
import threading
from pathlib import Path
from types import ModuleType

import numpy as np

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.tensorfile import Tensors


def import_openvino() -> ModuleType:
    """Its import reports itself to Intel, unless its telemetry module cannot be imported."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return importlib.import_module("openvino")


class OpenVinoEngine:
    def __init__(self, graph: Path, threads: int) -> None:
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",  # or it would pick bf16 where the CPU has it
            "ENABLE_CPU_PINNING": False,  # the cores are shared with tuning
        }
        try:
            openvino = import_openvino()
            self._model = openvino.Core().compile_model(graph, "CPU", settings)
        except (ImportError, RuntimeError) as error:
            raise FedPromptError(
                f"OpenVINO cannot load {graph}: {first_line(error)}. Upgrade openvino."
            ) from error
        self._own = threading.local()  # no lock, which tuning could hold at its low priority
        self.description = f"OpenVINO {openvino.__version__.partition('-')[0]} on CPU"

    def run(self, inputs: Tensors) -> np.ndarray:
        if not hasattr(self._own, "request"):
            self._own.request = self._model.create_infer_request()
        return self._own.request.infer(inputs, share_inputs=True)[0]

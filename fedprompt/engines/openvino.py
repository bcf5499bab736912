"""OpenVINO, on the CPU."""

import importlib
import sys
import threading
from types import ModuleType

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.engines.base import Engine, Graph
from fedprompt.formats.tensorfile import Tensors


def import_openvino() -> ModuleType:
    """Its import reports itself to Intel, unless its telemetry module cannot be imported."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return importlib.import_module("openvino")


class OpenVinoEngine(Engine):
    """One compiled model, with a request for each thread that calls."""

    def __init__(self, graph: Graph, threads: int) -> None:
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",  # or it would pick bf16 where the CPU has it
            "ENABLE_CPU_PINNING": False,  # the cores are shared with tuning
        }
        try:
            openvino = import_openvino()
            core = openvino.Core()
            core.set_property({"ENABLE_MMAP": False})  # a bundle may be replaced while it serves
            self._model = core.compile_model(graph.path, "CPU", settings)
        except (ImportError, RuntimeError) as error:
            raise FedPromptError(
                f"OpenVINO cannot load {graph.path}: {first_line(error)}. Upgrade openvino."
            ) from error
        self._outputs = list(graph.outputs)
        self._own = threading.local()  # no lock, which tuning could hold at its low priority
        self.description = f"OpenVINO {openvino.__version__.partition('-')[0]} on CPU"

    def run_all(self, inputs: Tensors) -> Tensors:
        if not hasattr(self._own, "request"):
            self._own.request = self._model.create_infer_request()
        found = self._own.request.infer(inputs, share_inputs=True)
        return {name: found[index] for index, name in enumerate(self._outputs)}

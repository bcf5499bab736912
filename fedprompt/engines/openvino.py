"""OpenVINO, on the CPU."""

import importlib
import sys
import threading
from types import ModuleType
from typing import Any

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.engines.base import Engine, Graph, niceness
from fedprompt.formats.tensorfile import Tensors


def import_openvino() -> ModuleType:
    """Its import reports itself to Intel, unless its telemetry module cannot be imported."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return importlib.import_module("openvino")


def has_bf16() -> bool:
    """Whether this processor multiplies in bf16. An OpenVINO that is broken says so later."""
    try:
        return "BF16" in import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    except (ImportError, RuntimeError):
        return False


class OpenVinoEngine(Engine):
    """A compiled model for each priority of the threads that call, and a request for each thread.

    The requests of one compiled model take turns. So a background thread that shared it would hold
    up serving for as long as the scheduler kept that thread waiting.
    """

    def __init__(self, graph: Graph, threads: int) -> None:
        try:
            openvino = import_openvino()
            self._core = openvino.Core()
            self._core.set_property({"ENABLE_MMAP": False})  # a bundle may be replaced meanwhile
            self._model = self._core.read_model(graph.path)
            self._precision = "bf16" if graph.allows_bf16 and has_bf16() else "f32"
            self._compiled = {niceness(): self._compile(threads)}
        except (ImportError, RuntimeError) as error:
            raise FedPromptError(
                f"OpenVINO cannot load {graph.path}: {first_line(error)}. Upgrade openvino."
            ) from error
        self._outputs = list(graph.outputs)
        self._own = threading.local()  # no lock, which tuning could hold at its low priority
        self.description = f"OpenVINO {openvino.__version__.partition('-')[0]} on CPU"
        if self._precision == "bf16":
            self.description += ", in bf16"

    def run_all(self, inputs: Tensors) -> Tensors:
        if not hasattr(self._own, "request"):
            if (priority := niceness()) not in self._compiled:
                # One thread, as OpenVINO's pool would do the work at the priority of serving.
                self._compiled[priority] = self._compile(threads=1)
            self._own.request = self._compiled[priority].create_infer_request()
        found = self._own.request.infer(inputs, share_inputs=True)
        return {name: found[index] for index, name in enumerate(self._outputs)}

    def _compile(self, threads: int) -> Any:
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": self._precision,  # or it would choose for itself
            "ENABLE_CPU_PINNING": False,  # the cores are shared with tuning
        }
        return self._core.compile_model(self._model, "CPU", settings)

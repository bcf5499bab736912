"""Running a TensorRT engine, with the prompts resident on the GPU."""

import threading

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.tensorfile import Tensors
from fedprompt.engines.base import Engine, Graph, require_modules
from fedprompt.engines.tensorrt.library import Library, import_library, import_or_explain


def find_tensorrt() -> tuple[Library, str]:
    """The library and the GPU's name, or an error that says which is missing."""
    library = import_library()
    require_modules("tensorrt", "tensorrt", "cuda.bindings")
    gpu = import_or_explain("fedprompt.engines.tensorrt.gpu").describe_gpu()
    from fedprompt.engines.tensorrt.plans import runtime

    runtime()
    return library, gpu


class TensorRtEngine(Engine):
    """One execution context, with a buffer on the GPU for each input and output."""

    def __init__(self, graph: Graph) -> None:
        library, name = find_tensorrt()
        from fedprompt.engines.tensorrt import gpu, plans

        path = plans.plan_path(graph, name)
        self.description = f"{library} on {name}, from {path}"
        self._engine = plans.load_or_build(graph, path)
        self._context = self._engine.create_execution_context()
        self._ensure(self._context is not None, "make an execution context")

        self._batched = graph.batched
        self._outputs = graph.outputs
        self._set_shapes(graph.inputs)
        for name, output in graph.outputs.items():
            # One that depends on the picture, as after some NMS nodes, could overrun its buffer.
            if tuple(self._context.get_tensor_shape(name)) != output.shape:
                raise FedPromptError(
                    f"The output {name} of {graph.path} has no fixed shape in TensorRT. "
                    "Export it without NMS."
                )
        arrays = graph.inputs | graph.outputs
        self._buffers = {name: gpu.Buffer(array.nbytes) for name, array in arrays.items()}
        for name, buffer in self._buffers.items():
            self._ensure(self._context.set_tensor_address(name, buffer.address), f"bind {name}")
        self._stream = gpu.Stream()
        self._lock = threading.Lock()
        self._resident: Tensors = {}

    def run_all(self, inputs: Tensors) -> Tensors:
        batch = len(inputs[self._batched[0]])
        outputs = {
            name: np.empty((batch, *example.shape[1:]), example.dtype)
            for name, example in self._outputs.items()
        }
        # The stream is idle whenever the lock is free, so a swap never touches a buffer in use.
        with self._lock:
            self._set_shapes(inputs)
            resident = self._resident
            self._resident = {}  # unknown, should this call fail
            changed = {
                name: np.ascontiguousarray(array)
                for name, array in inputs.items()
                if resident.get(name) is not array
            }
            try:
                for name, array in changed.items():
                    self._stream.upload(array, self._buffers[name])
                self._ensure(self._context.execute_async_v3(self._stream.handle), "run")
                for name, array in outputs.items():
                    self._stream.download(self._buffers[name], array)
            finally:
                self._stream.wait()
            self._resident = {name: inputs[name] for name in inputs if name not in self._batched}
        return outputs

    def _set_shapes(self, inputs: Tensors) -> None:
        for name in self._batched:
            self._ensure(self._context.set_input_shape(name, inputs[name].shape), "take the batch")

    def _ensure(self, succeeded: bool, action: str) -> None:
        """TensorRT reports failure by what it returns."""
        if not succeeded:
            raise FedPromptError(
                f"{self.description} cannot {action}. Its own messages are above. "
                "Free some GPU memory, or choose another --engine."
            )

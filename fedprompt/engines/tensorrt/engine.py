"""Running a TensorRT engine, with the prompts resident on the GPU."""

import threading

import numpy as np

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.tensorfile import Tensors
from fedprompt.engines.base import Engine, Graph, NotHereError, require_modules

OLDEST_RELEASE = 10


def is_too_old(release: str) -> bool:
    return int(release.partition(".")[0]) < OLDEST_RELEASE


def find_tensorrt() -> tuple[str, str]:
    """TensorRT's release and the GPU's name, or an error that says which is missing."""
    require_modules("tensorrt", "tensorrt", "tensorrt", "cuda.bindings")
    try:
        import tensorrt as trt

        from fedprompt.engines.tensorrt.gpu import describe_gpu
    except (ImportError, OSError) as error:
        raise FedPromptError(
            f"TensorRT cannot be imported: {first_line(error)}. Run `fedprompt doctor`."
        ) from error
    if is_too_old(trt.__version__):
        remedy = f"Install TensorRT {OLDEST_RELEASE} or later (JetPack 6.1)"
        raise NotHereError("tensorrt", f"release {trt.__version__} is too old", remedy)
    gpu = describe_gpu()
    from fedprompt.engines.tensorrt.plans import runtime

    runtime()
    return trt.__version__, gpu


class TensorRtEngine(Engine):
    """One execution context, with a buffer on the GPU for each input and output."""

    def __init__(self, graph: Graph) -> None:
        release, name = find_tensorrt()
        from fedprompt.engines.tensorrt import gpu, plans

        path = plans.plan_path(graph, name)
        self.description = f"TensorRT {release} on {name}, from {path}"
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

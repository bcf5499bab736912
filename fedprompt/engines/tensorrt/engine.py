"""Running a TensorRT engine, with the prompts resident on the GPU."""

import logging
import threading
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.machine import CUDA_GRAPHS_SWITCH, wants_cuda_graphs
from fedprompt.engines.base import Engine, Graph, require_modules
from fedprompt.engines.tensorrt.library import Library, import_library, import_or_explain
from fedprompt.formats.tensorfile import Tensors

if TYPE_CHECKING:
    from fedprompt.engines.tensorrt.gpu import CudaGraph, Memory

log = logging.getLogger(__name__)

_REPLAY_TOLERANCE = 1e-3  # a replay runs the same kernels as a plain call


def find_tensorrt() -> tuple[Library, str]:
    """The library and the GPU's name, or an error that says which is missing."""
    library = import_library()
    require_modules("tensorrt", "tensorrt", "cuda.bindings")
    gpu = import_or_explain("fedprompt.engines.tensorrt.gpu").describe_gpu()
    library.check_supports(gpu)
    from fedprompt.engines.tensorrt.plans import runtime

    runtime()
    return library, gpu


@dataclass(frozen=True)
class _Replay:
    """One batch size's CUDA graph, and what must live on unchanged for it to stay valid."""

    cuda_graph: "CudaGraph"
    context: Any
    workspace: "Memory"


class TensorRtEngine(Engine):
    """A buffer on the GPU for each input and output, and a CUDA graph for each small batch."""

    is_on_gpu = True

    def __init__(self, graph: Graph) -> None:
        self._library, name = find_tensorrt()
        from fedprompt.engines.tensorrt import gpu, plans

        path = plans.plan_path(graph, name)
        self.description = f"{self._library} on {name}, from {path}"
        self._graph = graph
        self._engine = plans.load_or_build(graph, path)
        arrays = graph.inputs | graph.outputs
        self._buffers = {name: gpu.Buffer(array.nbytes) for name, array in arrays.items()}
        self._stream = gpu.Stream()
        self._lock = threading.Lock()
        self._resident: Tensors = {}
        self._replays: dict[int, _Replay] = {}  # by batch size
        self._context = self._new_context()
        self._check_output_shapes()
        self.description = f"{self._library} on {name}, {self._try_cuda_graphs()}, from {path}"

    def run_all(self, inputs: Tensors) -> Tensors:
        batched = self._graph.batched
        batch = len(inputs[batched[0]])
        # The stream is idle whenever the lock is free, so a swap never touches a buffer in use.
        with self._lock:
            resident = self._resident
            self._resident = {}  # unknown, should this call fail
            try:
                for name, array in inputs.items():
                    if resident.get(name) is not array:
                        self._stream.upload(array, self._buffers[name])
                self._launch(batch)
                staged = {
                    name: self._stream.download(
                        self._buffers[name], (batch, *example.shape[1:]), example.dtype
                    )
                    for name, example in self._graph.outputs.items()
                }
            finally:
                self._stream.wait()
            self._resident = {name: inputs[name] for name in inputs if name not in batched}
            return {name: array.copy() for name, array in staged.items()}

    def _launch(self, batch: int) -> None:
        if batch in self._replays:
            self._stream.launch(self._replays[batch].cuda_graph)
        else:
            self._set_batch(self._context, batch)
            self._enqueue(self._context)

    def _try_cuda_graphs(self) -> str:
        """Says whether they are in use. Serving goes on without them if anything is amiss."""
        if not wants_cuda_graphs():
            return f"without CUDA graphs ({CUDA_GRAPHS_SWITCH} is 0)"
        if self._library.is_rtx:
            # It compiles faster kernels while it serves, and a capture would keep the first ones.
            return "without CUDA graphs"
        # Launching costs the same for any batch, so it matters only beside a small one.
        least, usual, _ = self._graph.batches
        cases = {batch: self._example(batch) for batch in range(least, usual + 1)}
        expected = {batch: self.run_all(inputs) for batch, inputs in cases.items()}
        try:
            # On other values than the check's, so that a replay which does nothing is found out.
            self.run_all({name: np.zeros_like(array) for name, array in cases[usual].items()})
            self._replays = self._capture(list(cases))
            for batch, inputs in cases.items():
                if not _are_close(self.run_all(inputs), expected[batch]):
                    raise FedPromptError(f"The replay of batch {batch} differs from a plain call")
        except Exception as error:  # the bindings of a release that lacks a call raise anything
            self._replays = {}
            log.warning("Serving without CUDA graphs: %s.", first_line(error))
            return "without CUDA graphs (they failed)"
        return f"with CUDA graphs up to batch {usual}"

    def _capture(self, batches: list[int]) -> dict[int, _Replay]:
        """Each has its own context, as a new shape would spoil a graph. They never run at once."""
        from fedprompt.engines.tensorrt.gpu import Memory

        workspace = Memory(self._engine.device_memory_size_v2)
        without_workspace = self._library.module.ExecutionContextAllocationStrategy.USER_MANAGED
        replays = {}
        for batch in batches:
            context = self._new_context(without_workspace)
            context.set_device_memory(workspace.address, workspace.size)
            self._set_batch(context, batch)
            try:
                self._enqueue(context)  # the first call of a shape does what cannot be captured
            finally:
                self._stream.wait()
            cuda_graph = self._stream.capture(partial(self._enqueue, context))
            replays[batch] = _Replay(cuda_graph, context, workspace)
        return replays

    def _example(self, batch: int) -> Tensors:
        inputs = self._graph.inputs
        return inputs | {name: inputs[name][:batch] for name in self._graph.batched}

    def _new_context(self, *strategy: Any) -> Any:
        context = self._engine.create_execution_context(*strategy)
        self._ensure(context is not None, "make an execution context")
        for name, buffer in self._buffers.items():
            self._ensure(context.set_tensor_address(name, buffer.address), f"bind {name}")
        return context

    def _check_output_shapes(self) -> None:
        """One that depends on the picture, as after some NMS nodes, could overrun its buffer."""
        self._set_batch(self._context, self._graph.batches.most)
        for name, output in self._graph.outputs.items():
            if tuple(self._context.get_tensor_shape(name)) != output.shape:
                raise FedPromptError(
                    f"The output {name} of {self._graph.path} has no fixed shape in TensorRT. "
                    "Export it without NMS."
                )

    def _set_batch(self, context: Any, batch: int) -> None:
        for name in self._graph.batched:
            shape = (batch, *self._graph.inputs[name].shape[1:])
            self._ensure(context.set_input_shape(name, shape), "take the batch")

    def _enqueue(self, context: Any) -> None:
        self._ensure(context.execute_async_v3(self._stream.handle), "run")

    def _ensure(self, succeeded: bool, action: str) -> None:
        """TensorRT reports failure by what it returns."""
        if not succeeded:
            raise FedPromptError(
                f"{self.description} cannot {action}. Its own messages are above. "
                "Free some GPU memory, or choose another --engine."
            )


def _are_close(found: Tensors, expected: Tensors) -> bool:
    return all(
        np.allclose(found[name], output, _REPLAY_TOLERANCE, _REPLAY_TOLERANCE, equal_nan=True)
        for name, output in expected.items()
    )

"""The CUDA runtime, without torch: the first GPU, a stream, memory, and CUDA graphs."""

import ctypes
import logging
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import runtime as cudart

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.engines.base import NotHereError

log = logging.getLogger(__name__)


def describe_gpu() -> str:
    """Its name and compute capability."""
    try:
        properties = _checked(cudart.cudaGetDeviceProperties(0))
    except (FedPromptError, RuntimeError, OSError) as error:
        remedy = f"Check the driver ({first_line(error)})"
        raise NotHereError("tensorrt", "no GPU answers", remedy) from error
    name = properties.name.partition(b"\0")[0].decode(errors="replace")
    return f"{name}, sm_{properties.major}{properties.minor}"


class Stream:
    """A queue of work for the GPU. It goes ahead of tuning's, which has the usual priority."""

    def __init__(self) -> None:
        _, most_urgent = _checked(cudart.cudaDeviceGetStreamPriorityRange())
        self._stream = _checked(
            cudart.cudaStreamCreateWithPriority(cudart.cudaStreamNonBlocking, most_urgent)
        )
        weakref.finalize(self, cudart.cudaStreamDestroy, self._stream).atexit = False

    @property
    def handle(self) -> int:
        return int(self._stream)

    def upload(self, array: np.ndarray, buffer: "Buffer") -> None:
        staged = buffer.on_host(array.shape, array.dtype)
        staged[...] = array
        kind = cudart.cudaMemcpyKind.cudaMemcpyHostToDevice
        self._copy(buffer.address, staged.ctypes.data, staged.nbytes, kind)

    def download(self, buffer: "Buffer", shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """A view of the buffer's host memory, which the next `wait` fills."""
        staged = buffer.on_host(shape, dtype)
        kind = cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
        self._copy(staged.ctypes.data, buffer.address, staged.nbytes, kind)
        return staged

    def capture(self, enqueue: Callable[[], None]) -> "CudaGraph":
        """Record the work that `enqueue` puts on this stream, in place of doing it."""
        # In the global mode, tuning's calls on another thread would fail meanwhile.
        mode = cudart.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        _checked(cudart.cudaStreamBeginCapture(self._stream, mode))
        recorded = None
        try:
            try:
                enqueue()
            finally:  # or the stream would never work again
                recorded = _checked(cudart.cudaStreamEndCapture(self._stream))
            return CudaGraph(recorded)
        finally:
            if recorded is not None:
                cudart.cudaGraphDestroy(recorded)

    def launch(self, graph: "CudaGraph") -> None:
        _checked(cudart.cudaGraphLaunch(graph.executable, self._stream))

    def wait(self) -> None:
        _checked(cudart.cudaStreamSynchronize(self._stream))

    def _copy(self, target: int, source: int, size: int, kind: Any) -> None:
        _checked(cudart.cudaMemcpyAsync(target, source, size, kind, self._stream))


class CudaGraph:
    """Recorded kernels, which one call launches again on the same addresses."""

    def __init__(self, recorded: Any) -> None:
        self.executable = _checked(cudart.cudaGraphInstantiate(recorded, 0))
        weakref.finalize(self, cudart.cudaGraphExecDestroy, self.executable).atexit = False


class Memory:
    """Memory on the GPU, freed with this object."""

    def __init__(self, size: int) -> None:
        self.size = max(size, 1)  # CUDA gives no address for nothing
        self.address = int(_checked(cudart.cudaMalloc(self.size)))
        weakref.finalize(self, cudart.cudaFree, self.address).atexit = False


class Buffer(Memory):
    """Memory on the GPU, and as much on the host, which copies pass through.

    The host's is pinned if it can be, so that a copy does not hold up the thread that asks for it.
    """

    def __init__(self, size: int) -> None:
        super().__init__(size)
        try:
            pinned = int(_checked(cudart.cudaMallocHost(self.size)))
        except FedPromptError as error:
            log.info("Copying to the GPU without pinned memory. %s", error)
            self._host = np.empty(self.size, np.uint8)
        else:
            block = (ctypes.c_uint8 * self.size).from_address(pinned)
            weakref.finalize(block, cudart.cudaFreeHost, pinned).atexit = False
            self._host = np.frombuffer(memoryview(block), np.uint8)

    def on_host(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Raises TypeError if that does not fit. CUDA itself checks nothing."""
        return np.ndarray(shape, dtype, self._host.data)


def _checked(result: tuple[Any, ...]) -> Any:
    """Every call returns a status, then its values."""
    status, *values = result
    if status != cudart.cudaError_t.cudaSuccess:
        cudart.cudaGetLastError()  # clears it, or a later call would be blamed
        raise FedPromptError(
            f"CUDA reports {status.name}. Check the GPU's free memory, and run `fedprompt doctor`."
        )
    return values[0] if len(values) == 1 else values

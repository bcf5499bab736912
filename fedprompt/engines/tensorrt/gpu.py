"""The CUDA runtime, without torch: the first GPU, a stream, and memory on it."""

import weakref
from typing import Any

import numpy as np
from cuda.bindings import runtime as cudart

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.engines.base import NotHereError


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
    """Its work goes ahead of tuning's, which is on the default stream."""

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
        """`array` must be contiguous, and outlive the next `wait`."""
        kind = cudart.cudaMemcpyKind.cudaMemcpyHostToDevice
        self._copy(buffer.address, array.ctypes.data, buffer.fit(array), kind)

    def download(self, buffer: "Buffer", array: np.ndarray) -> None:
        kind = cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
        self._copy(array.ctypes.data, buffer.address, buffer.fit(array), kind)

    def wait(self) -> None:
        _checked(cudart.cudaStreamSynchronize(self._stream))

    def _copy(self, target: int, source: int, size: int, kind: Any) -> None:
        _checked(cudart.cudaMemcpyAsync(target, source, size, kind, self._stream))


class Buffer:
    """Memory on the GPU, freed with this object."""

    def __init__(self, size: int) -> None:
        self.address = int(_checked(cudart.cudaMalloc(size)))
        self._size = size
        weakref.finalize(self, cudart.cudaFree, self.address).atexit = False

    def fit(self, array: np.ndarray) -> int:
        """The bytes to copy. CUDA itself checks nothing."""
        if array.nbytes > self._size or not array.flags.c_contiguous:
            raise ValueError(f"{array.dtype} {array.shape} does not fit {self._size} bytes")
        return array.nbytes


def _checked(result: tuple[Any, ...]) -> Any:
    """Every call returns a status, then its values."""
    status, *values = result
    if status != cudart.cudaError_t.cudaSuccess:
        raise FedPromptError(
            f"CUDA reports {status.name}. Check the GPU's free memory, and run `fedprompt doctor`."
        )
    return values[0] if len(values) == 1 else values

"""A frozen network's forward and backward passes as CUDA graphs, for the tuning step.

torch's own `make_graphed_callables` captures in a mode that fails the calls of a serving thread.
"""

import logging
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.machine import wants_cuda_graphs

log = logging.getLogger(__name__)

T = TypeVar("T")

_WARM_UPS = 2  # libraries choose kernels and allocate on their first calls
_TOLERANCE = 0.02  # of the relative error. Attention's backward pass sums in no fixed order.


def can_capture(tensor: Tensor) -> bool:
    return tensor.is_cuda and wants_cuda_graphs()


class Recorder:
    """Captures CUDA graphs that share a stream and a pool of memory."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()

    def warm_up(self, work: Callable[[], object]) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            work()
        torch.cuda.current_stream().wait_stream(self._stream)

    def capture(self, work: Callable[[], T]) -> tuple[T, Callable[[], None]]:
        """The tensors that `work` returns, and a function that computes them anew, in place."""
        graph = torch.cuda.CUDAGraph()
        with (
            torch.cuda.stream(torch.cuda.current_stream()),  # a failed capture leaves its own set
            torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"),
        ):
            result = work()
        return result, graph.replay


class ReplayedNetwork:
    """Gives the network's outputs and gradients, from CUDA graphs while the shapes stay the same.

    It calls the network itself whenever they cannot be used, and for good if they ever fail.
    """

    def __init__(self, network: Callable[..., Tensor]) -> None:
        self._network = network
        self._lock = threading.Lock()
        self._recording: _Recording | None = None
        self._last_signature: object = None
        self._has_failed = False

    @property
    def is_captured(self) -> bool:
        return self._recording is not None

    def __call__(self, *inputs: Tensor) -> Tensor:
        signature = _signature_of(inputs)
        with self._lock:
            is_known = self._recording is not None and self._recording.signature == signature
            # An odd batch, such as an epoch's last, is not worth a capture.
            if not is_known and signature == self._last_signature and not self._has_failed:
                self._capture(inputs)
            self._last_signature = signature
            recording = self._recording
            if recording and recording.signature == signature and recording.is_free:
                return _Replay.apply(recording, *inputs)
        return self._network(*inputs)

    def _capture(self, inputs: Sequence[Tensor]) -> None:
        self._recording = None  # its memory is needed
        try:
            self._recording = _checked_recording(self._network, inputs)
        except Exception as error:  # torch and CUDA raise many kinds
            self._has_failed = True
            log.warning("Tuning without CUDA graphs: %s.", first_line(error))


class _Recording:
    """Both passes for inputs of one signature. It holds the activations of one call at a time."""

    def __init__(self, network: Callable[..., Tensor], like: Sequence[Tensor]) -> None:
        self.signature = _signature_of(like)
        self._holder: Callable[[], object] = lambda: None
        self._inputs = [torch.zeros_like(t, requires_grad=t.requires_grad) for t in like]
        trained = [tensor for tensor in self._inputs if tensor.requires_grad]
        recorder = Recorder()
        for _ in range(_WARM_UPS):
            recorder.warm_up(lambda: torch.autograd.grad(network(*self._inputs).sum(), trained))
        self._output, self._forward = recorder.capture(lambda: network(*self._inputs))
        self._upstream = torch.zeros_like(self._output)
        # Retained, so that the backward pass does not reuse the activations' memory.
        self._gradients, self._backward = recorder.capture(
            lambda: torch.autograd.grad(self._output, trained, self._upstream, retain_graph=True)
        )

    @property
    def is_free(self) -> bool:
        """False for as long as a backward pass through the last call is possible."""
        return self._holder() is None

    def forward(self, holder: object, inputs: Sequence[Tensor]) -> Tensor:
        self._holder = weakref.ref(holder)
        for own, given in zip(self._inputs, inputs, strict=True):
            own.data.copy_(given)
        self._forward()
        return self._output.detach().clone()

    def backward(self, upstream: Tensor) -> list[Tensor | None]:
        """A gradient for each input that needs one."""
        self._upstream.copy_(upstream)
        self._backward()
        gradients = iter(self._gradients)
        return [next(gradients).clone() if own.requires_grad else None for own in self._inputs]


class _Replay(torch.autograd.Function):
    """A recording, as a node of autograd's graph."""

    @staticmethod
    def forward(context: Any, recording: _Recording, *inputs: Tensor) -> Tensor:
        context.recording = recording
        return recording.forward(context, inputs)

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.recording.backward(upstream)


def _checked_recording(network: Callable[..., Tensor], inputs: Sequence[Tensor]) -> _Recording:
    """It is captured on zeros, so the check also finds a replay that ignores its inputs."""
    expected = _output_and_gradients(network, inputs)
    recording = _Recording(network, inputs)
    found = _output_and_gradients(lambda *own: _Replay.apply(recording, *own), inputs)
    for replayed, plain in zip(found, expected, strict=True):
        if not (replayed - plain).norm() <= _TOLERANCE * plain.norm():
            raise FedPromptError("A replay differs from a plain step")
    return recording


def _output_and_gradients(network: Callable[..., Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    own = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in inputs]
    output = network(*own)
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
    trained = [tensor for tensor in own if tensor.requires_grad]
    return [output.detach(), *torch.autograd.grad(output, trained, upstream)]


def _signature_of(inputs: Sequence[Tensor]) -> object:
    return [(tensor.shape, tensor.dtype, tensor.requires_grad) for tensor in inputs]

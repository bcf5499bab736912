"""CUDA graphs' rules, on the CPU: a replay runs the same kernels on the same memory, no Python."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fedprompt.model import replay

# A capture may neither copy from the host nor read a value back.
_FORBIDDEN = (torch.ops.aten.lift_fresh.default, torch.ops.aten._local_scalar_dense.default)


class _Capture(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.kernels = []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        if kernel in _FORBIDDEN:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = kernel(*args, **(kwargs or {}))
        if not kernel.is_view:
            self.kernels.append((kernel, args, kwargs or {}, result))
        return result


class Recorder:
    """Stands in for `replay.Recorder`."""

    fails = None
    replays = 0

    def warm_up(self, work):
        work()

    def capture(self, work):
        if Recorder.fails == "capture":
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        with _Capture() as capture:
            result = work()

        @torch.no_grad()
        def run_again():
            Recorder.replays += 1
            for kernel, args, kwargs, old in [] if Recorder.fails == "replay" else capture.kernels:
                new = kernel(*args, **kwargs)
                for target, source in zip(tree_leaves(old), tree_leaves(new), strict=True):
                    if target is not None:
                        target.data.copy_(source)

        return result, run_again


def install_recorder(monkeypatch):
    Recorder.fails = None
    Recorder.replays = 0
    monkeypatch.setattr(replay, "Recorder", Recorder)
    monkeypatch.setattr(replay, "can_capture", lambda tensor: True)

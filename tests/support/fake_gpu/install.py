"""Putting the stand-ins where the product will import them."""

import sys
import threading
import types
from importlib.machinery import ModuleSpec

import numpy as np
import onnxruntime

import fedprompt.engines.tensorrt
from tests.support.fake_gpu import cudart, tensorrt


def install_tensorrt(monkeypatch, library="tensorrt"):
    cudart.reset()
    tensorrt.reset()
    bindings = types.SimpleNamespace(runtime=cudart, __spec__=ModuleSpec("cuda.bindings", None))
    cuda = types.SimpleNamespace(bindings=bindings, __path__=[])
    libraries = {"tensorrt": None, library: tensorrt}
    for name, module in {**libraries, "cuda": cuda, "cuda.bindings": bindings}.items():
        monkeypatch.setitem(sys.modules, name, module)
    for name in ("gpu", "plans"):  # imported anew, and forgotten afterwards
        for holder, key in (
            (sys.modules, f"fedprompt.engines.tensorrt.{name}"),
            (vars(fedprompt.engines.tensorrt), name),
        ):
            monkeypatch.setitem(holder, key, None)
            del holder[key]


def install_cuda_provider(monkeypatch, *, starts=True, fault=None):
    """The real ONNX Runtime, on a CPU called CUDA. Gives the sessions that ask for CUDA.

    As on a GPU, a copy to a buffer may be under way until something is copied back, and a CUDA
    graph belongs to one thread. `fault` is "no capture", "stale replay" or "wrong attention".
    """
    sessions, under_way = [], []
    cuda, cpu = "CUDAExecutionProvider", "CPUExecutionProvider"
    from_numpy = onnxruntime.OrtValue.ortvalue_from_numpy

    class Buffer(onnxruntime.OrtValue):
        def __init__(self, array, device, index):
            assert (device, index) == ("cuda", 0)
            self._on_host = from_numpy(array.copy())
            super().__init__(self._on_host._get_c_value(), self._on_host._numpy_obj)

        def update_inplace(self, array):
            assert array.flags.c_contiguous and list(array.shape) == self.shape()
            under_way.append((self._on_host, array.copy()))

        def numpy(self):
            while under_way:
                target, array = under_way.pop(0)
                target.update_inplace(array)
            return self._on_host.numpy().copy()

    class Session(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers):
            super().__init__(graph, options, [cpu])
            name, self.settings = providers[0]
            self.shapes = set()  # of all that it has been given
            self.replays = 0
            self._is_wrong = fault == "wrong attention" and graph.name == "view-fused.onnx"
            self._thread = threading.get_ident()
            if name == cuda:
                sessions.append(self)

        def get_providers(self):
            return [cuda, cpu] if starts else [cpu]

        def run(self, outputs, inputs):
            assert "enable_cuda_graph" not in self.settings
            self.shapes.add(tuple(sorted((name, own.shape) for name, own in inputs.items())))
            return [
                np.negative(own) if self._is_wrong else own for own in super().run(outputs, inputs)
            ]

        def run_with_iobinding(self, binding):
            assert self._thread == threading.get_ident()
            if fault == "no capture":
                raise RuntimeError("Not all nodes are on CUDA")
            self.replays += 1
            if self.replays == 1 or not (fault == "stale replay" or self._is_wrong):
                super().run_with_iobinding(binding)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [cuda, cpu])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load"), raising=False)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime.OrtValue, "ortvalue_from_numpy", Buffer)
    return sessions

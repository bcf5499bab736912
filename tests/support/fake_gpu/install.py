"""Putting the stand-ins where the product will import them."""

import sys
import types
from importlib.machinery import ModuleSpec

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


def install_cuda_provider(monkeypatch, *, starts=True):
    """The real ONNX Runtime, on a CPU called CUDA. Gives the sessions that ask for CUDA."""
    sessions = []
    cuda, cpu = "CUDAExecutionProvider", "CPUExecutionProvider"

    class Session(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers):
            super().__init__(graph, options, [cpu])
            name, self.settings = providers[0]
            self.shapes = set()  # of all that it has been given
            if name == cuda:
                sessions.append(self)

        def get_providers(self):
            return [cuda, cpu] if starts else [cpu]

        def run(self, outputs, inputs):
            self.shapes.add(tuple(sorted((name, own.shape) for name, own in inputs.items())))
            return super().run(outputs, inputs)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [cuda, cpu])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load"), raising=False)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    return sessions

"""The GPU stand-ins against NVIDIA's published bindings, which import without a GPU.

The product runs on the stand-ins in tests/unit, so it can use no name that they lack.
"""

import enum
import inspect
import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.fake_gpu import cudart, tensorrt

pytestmark = pytest.mark.real

# The bindings are small, and the libraries that they link to are gigabytes. Empty ones do here.
LIBRARIES = ("nvinfer", "nvonnxparser", "nvinfer_plugin")
SYMBOLS = (
    *(f"createInfer{name}_INTERNAL" for name in ("Builder", "Refitter", "Runtime")),
    *("createNvOnnxParser_INTERNAL", "createNvOnnxParserRefitter_INTERNAL"),
    *("getBuilderPluginRegistry", "getNvOnnxParserVersion", "getPluginRegistry"),
    "initLibNvInferPlugins",
)
READ_DOCS = """
import functools, importlib, json, sys
module = importlib.import_module(sys.argv[1])
found = {name: functools.reduce(getattr, name.split("."), module) for name in sys.argv[2:]}
print(json.dumps({name: value.__doc__ or "" for name, value in found.items()}))
"""


def install(requirement, folder):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--only-binary", ":all:", "--target"]
    subprocess.run([*pip, folder, requirement], check=True, timeout=300)


def published_docs(folder, module, names):
    """Fails if the real module lacks any of the names."""
    paths = {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": str(folder)}
    program = [sys.executable, "-c", READ_DOCS, module, *names]
    return json.loads(subprocess.check_output(program, env=os.environ | paths, timeout=60))


def members(module):
    """Each public name of a stand-in, with its parameters if it is called by the product."""
    found = {}
    for name, value in vars(module).items():
        if re.match("cuda[A-Z]", name) and not inspect.isclass(value):
            found[name] = list(inspect.signature(value).parameters) if callable(value) else None
        elif inspect.isclass(value) and issubclass(value, enum.Enum):
            found |= {f"{name}.{member}": None for member in value.__members__}
        elif inspect.isclass(value):
            is_made_by_us = name in ("Builder", "OnnxParser", "Runtime")
            for key, member in vars(value).items():
                if not key.startswith("_") or (key == "__init__" and is_made_by_us):
                    is_method = inspect.isfunction(member)
                    found[f"{name}.{key}"] = (
                        list(inspect.signature(member).parameters) if is_method else None
                    )
    return found


def fits(name, ours, docs):
    """Whether an overload starts with our parameters, and has defaults for any others."""
    for listed in re.findall(rf"\b{name.rpartition('.')[2]}\((.*)\)", docs):
        theirs = [part.strip() for part in listed.split(",") if part.strip()]
        names = [re.split("[:=]", part)[0].split()[-1] for part in theirs]
        if names[: len(ours)] == ours and all("=" in part for part in theirs[len(ours) :]):
            return True
    return False


def assert_same_calls(folder, module, stand_in, *more_names):
    ours = members(stand_in)
    docs = published_docs(folder, module, [*ours, *more_names])
    called = {name: parameters for name, parameters in ours.items() if parameters is not None}
    assert len(called) >= 8
    assert {name: docs[name] for name in called if not fits(name, called[name], docs[name])} == {}


@pytest.mark.parametrize(
    "requirement",
    [
        "tensorrt-cu12-bindings==10.3.0",  # JetPack 6.1 and 6.2
        "tensorrt-cu12-bindings==10.16.*",  # JetPack 7.2
        "tensorrt-cu13-bindings==11.*",
    ],
)
def test_tensorrt_has_every_call_that_we_make(tmp_path, requirement):
    install(requirement, tmp_path)
    source, major = "".join(f"void {name}() {{}}" for name in SYMBOLS), requirement.split("==")[1]
    for library in LIBRARIES:
        compiler = ["cc", "-shared", "-xc", "-", "-o", tmp_path / f"lib{library}.so.{major[:2]}"]
        subprocess.run(compiler, input=source.encode(), check=True)
    assert_same_calls(tmp_path, "tensorrt_bindings", tensorrt, "__version__")


@pytest.mark.parametrize("requirement", ["cuda-bindings==12.8.*", "cuda-bindings==13.*"])
def test_the_cuda_runtime_has_every_call_that_we_make(tmp_path, requirement):
    install(requirement, tmp_path)
    fields = (f"cudaDeviceProp.{field}" for field in ("name", "major", "minor"))
    assert_same_calls(tmp_path, "cuda.bindings.runtime", cudart, "cudaStream_t.__int__", *fields)

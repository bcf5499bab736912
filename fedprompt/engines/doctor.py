"""What this machine has for serving and tuning, and the known ways in which that goes wrong."""

import platform
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module as load
from importlib import metadata
from pathlib import Path
from typing import Any

from fedprompt.core.errors import FedPromptError, first_line, is_installed
from fedprompt.core.machine import cpu_name, notable_cpu_flags, usable_cores
from fedprompt.engines.openvino import import_openvino
from fedprompt.engines.tensorrt.engine import find_tensorrt
from fedprompt.engines.tensorrt.library import OLDEST_RELEASE, is_too_old

_PACKAGES = ("numpy", "onnxruntime", "onnxruntime-gpu", "openvino", "cuda-bindings", "torch")
_TEGRA_RELEASE = Path("/etc/nv_tegra_release")
_JETPACKS = {32: 4, 35: 5, 36: 6, 38: 7, 39: 7}  # by release of Jetson Linux


@dataclass(frozen=True)
class Problem:
    """Something that is wrong with this machine's setup."""

    cause: str
    remedy: str


@dataclass(kw_only=True)
class Facts:
    """What was found on this machine."""

    python: str = ""
    processor: str = ""
    jetpack: int | None = None
    has_gpu: bool = False
    versions: dict[str, str] = field(default_factory=dict)  # of what is installed
    providers: list[str] = field(default_factory=list)  # ONNX Runtime's
    tensorrt_gpu: str | None = None
    torch_sees_gpu: bool | None = None
    failures: dict[str, Problem] = field(default_factory=dict)  # installed, but not working


def gather_facts() -> Facts:
    facts = Facts(
        python=platform.python_version(),
        processor=f"{cpu_name()} ({', '.join(notable_cpu_flags())}), {usable_cores()} cores",
        jetpack=_jetpack(),
    )
    facts.has_gpu = bool(facts.jetpack or shutil.which("nvidia-smi"))
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            facts.versions[package] = metadata.version(package)

    def ask(module: str, question: Callable[[], Any]) -> Any:
        try:
            return question() if is_installed(module) else None
        except FedPromptError as error:
            facts.failures[module] = Problem(f"{module} cannot be used.", str(error))
        except Exception as error:  # a broken library can raise anything
            cause = f"{module} is installed, but fails: {first_line(error)}."
            facts.failures[module] = Problem(cause, "Install it again.")
        return None

    facts.providers = (
        ask("onnxruntime", lambda: load("onnxruntime").get_available_providers()) or []
    )
    ask("openvino", import_openvino)
    facts.torch_sees_gpu = ask("torch", lambda: load("torch").cuda.is_available())
    if release := ask("tensorrt", lambda: load("tensorrt").__version__):  # JetPack has its own
        facts.versions["tensorrt"] = release
        if facts.has_gpu and "cuda-bindings" in facts.versions and not is_too_old(release):
            facts.tensorrt_gpu = ask("tensorrt", lambda: find_tensorrt()[1])
    return facts


def find_problems(facts: Facts) -> Iterator[Problem]:
    has = facts.versions
    yield from facts.failures.values()
    if "onnxruntime" in has and "onnxruntime-gpu" in has:
        yield Problem(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files.",
            "pip uninstall -y onnxruntime onnxruntime-gpu, then install only one of them.",
        )
    if not has.keys() & {"onnxruntime", "onnxruntime-gpu", "openvino", "tensorrt"}:
        yield Problem("No engine is installed, so this machine cannot serve.", _extra("cpu"))
    if facts.jetpack == 6 and int(has.get("numpy", "1").partition(".")[0]) >= 2:
        yield Problem(
            f"numpy is {has['numpy']}, and JetPack 6's GPU packages are built for numpy 1.",
            "pip install 'numpy<2'",
        )
    if facts.has_gpu:
        yield from _gpu_problems(facts)


def _gpu_problems(facts: Facts) -> Iterator[Problem]:
    has = facts.versions
    if "tensorrt" in has:
        if is_too_old(has["tensorrt"]):
            yield Problem(
                f"TensorRT {has['tensorrt']} is older than {OLDEST_RELEASE}.",
                "Upgrade to JetPack 6.1 or later." if facts.jetpack else _extra("tensorrt"),
            )
        elif "cuda-bindings" not in has:
            yield Problem(
                "TensorRT cannot be used without cuda-bindings.",
                "Install the one of your CUDA release, as in: pip install 'cuda-bindings==12.*'",
            )
    elif facts.jetpack and "tensorrt" not in facts.failures:
        yield Problem(
            "This is a Jetson, but this Python cannot see JetPack's TensorRT.",
            "Make the environment with the system's python3 -m venv --system-site-packages.",
        )
    elif "CUDAExecutionProvider" not in facts.providers:
        yield Problem(
            "There is a GPU, but neither TensorRT nor onnxruntime-gpu, so serving uses the CPU.",
            _extra("tensorrt"),
        )
    if facts.torch_sees_gpu is False:
        source = "NVIDIA's build for your JetPack" if facts.jetpack else "a build for your driver"
        yield Problem("torch cannot use the GPU, so tuning uses the CPU.", f"Install {source}.")


def _extra(name: str) -> str:
    return f"In the fedprompt folder, run: pip install '.[{name}]'"


def _jetpack() -> int | None:
    with suppress(OSError):
        if found := re.search(r"R(\d+)", _TEGRA_RELEASE.read_text()):
            return _JETPACKS.get(int(found[1]), max(_JETPACKS.values()))
    return None

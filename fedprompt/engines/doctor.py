"""What this machine has for serving and tuning, and the known ways in which that goes wrong."""

import ctypes
import os
import platform
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module as load
from pathlib import Path
from typing import Any

from fedprompt.core.errors import FedPromptError, first_line, is_installed
from fedprompt.core.machine import cpu_name, notable_cpu_flags, usable_cores
from fedprompt.engines.base import version_of
from fedprompt.engines.openvino import import_openvino
from fedprompt.engines.tensorrt.engine import find_tensorrt
from fedprompt.engines.tensorrt.library import OLDEST_RELEASE, RTX_MODULE, is_too_old

_PACKAGES = ("numpy", "onnxruntime", "onnxruntime-gpu", "openvino", "cuda-bindings", "torch")
_TEGRA_RELEASE = Path("/etc/nv_tegra_release")
_TEGRA_DEVICES = (Path("/dev/nvmap"), Path("/dev/dri/renderD128"))
_CUDA_MAJORS = (12, 13)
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
    system: str = ""
    processor: str = ""
    jetpack: int | None = None
    has_gpu: bool = False
    driver_cuda: int | None = None  # the newest major release that the driver runs
    built_for_cuda: dict[str, int] = field(default_factory=dict)  # by package
    forbidden_devices: list[str] = field(default_factory=list)  # the GPU's files, to this user
    versions: dict[str, str] = field(default_factory=dict)  # of what is installed
    providers: list[str] = field(default_factory=list)  # ONNX Runtime's
    tensorrt_gpu: str | None = None
    torch_sees_gpu: bool | None = None
    failures: dict[str, Problem] = field(default_factory=dict)  # installed, but not working


def gather_facts() -> Facts:
    facts = Facts(
        python=platform.python_version(),
        system=platform.platform(),
        processor=f"{cpu_name()} ({', '.join(notable_cpu_flags())}), {usable_cores()} cores",
        jetpack=_jetpack(),
    )
    facts.has_gpu = bool(facts.jetpack or shutil.which("nvidia-smi"))
    facts.driver_cuda = _driver_cuda()
    facts.versions = {name: version for name in _PACKAGES if (version := version_of(name))}
    facts.built_for_cuda = _built_for_cuda()
    if facts.jetpack:
        facts.forbidden_devices = [
            str(path)
            for path in _TEGRA_DEVICES
            if path.exists() and not os.access(path, os.R_OK | os.W_OK)
        ]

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
    if cuda := ask("onnxruntime", lambda: getattr(load("onnxruntime"), "cuda_version", None)):
        facts.built_for_cuda["onnxruntime-gpu"] = _major(cuda)
    ask("openvino", import_openvino)
    facts.torch_sees_gpu = ask("torch", lambda: load("torch").cuda.is_available())
    if release := ask("tensorrt", lambda: load("tensorrt").__version__):  # JetPack has its own
        facts.versions["tensorrt"] = release
        usable = None if is_too_old(release) else "tensorrt"
    elif release := ask(RTX_MODULE, lambda: load(RTX_MODULE).__version__):
        facts.versions["tensorrt-rtx"] = release
        usable = RTX_MODULE
    else:
        usable = None
    if usable and facts.has_gpu and "cuda-bindings" in facts.versions:
        facts.tensorrt_gpu = ask(usable, lambda: find_tensorrt()[1])
    return facts


def find_problems(facts: Facts) -> Iterator[Problem]:
    has = facts.versions
    yield from facts.failures.values()
    if "onnxruntime" in has and "onnxruntime-gpu" in has:
        yield Problem(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files.",
            "pip uninstall -y onnxruntime onnxruntime-gpu, then install only one of them.",
        )
    if not has.keys() & {"onnxruntime", "onnxruntime-gpu", "openvino", "tensorrt", "tensorrt-rtx"}:
        yield Problem("No engine is installed, so this machine cannot serve.", _extra("cpu"))
    if facts.jetpack == 6 and _major(has.get("numpy", "1")) >= 2:
        yield Problem(
            f"numpy is {has['numpy']}, and JetPack 6's GPU packages are built for numpy 1.",
            "pip install 'numpy<2'",
        )
    if facts.has_gpu:
        yield from _gpu_problems(facts)


def _gpu_problems(facts: Facts) -> Iterator[Problem]:
    has = facts.versions
    driver = facts.driver_cuda
    tensorrt_extra = _extra("tensorrt-cu12" if driver == 12 else "tensorrt")
    if facts.forbidden_devices:
        yield Problem(
            f"This user may not open {' or '.join(facts.forbidden_devices)}, and so not the GPU.",
            "sudo usermod -aG video,render $USER, then log in again.",
        )
    for package, needed in facts.built_for_cuda.items():
        if driver and needed > driver:
            extra = "gpu-cu12" if package == "onnxruntime-gpu" else "tensorrt-cu12"
            older = f"Or uninstall {package}. {_extra(extra)}" if driver == 12 else ""
            yield Problem(
                f"{package} is built for CUDA {needed}, and the driver runs only CUDA {driver}.",
                f"Upgrade {'JetPack' if facts.jetpack else 'the driver'}. {older}".strip(),
            )
    if has.keys() & {"tensorrt", "tensorrt-rtx"}:
        if "tensorrt" in has and is_too_old(has["tensorrt"]):
            yield Problem(
                f"TensorRT {has['tensorrt']} is older than {OLDEST_RELEASE}.",
                "Upgrade to JetPack 6.1 or later." if facts.jetpack else tensorrt_extra,
            )
        elif "cuda-bindings" not in has:
            yield Problem(
                "TensorRT cannot be used without cuda-bindings.",
                f"pip install 'cuda-bindings=={driver or 12}.*'",
            )
    elif facts.jetpack and "tensorrt" not in facts.failures:
        yield Problem(
            "This is a Jetson, but this Python cannot see JetPack's TensorRT.",
            "Make the environment with the system's python3 -m venv --system-site-packages.",
        )
    elif "CUDAExecutionProvider" not in facts.providers:
        yield Problem(
            "There is a GPU, but neither TensorRT nor onnxruntime-gpu, so serving uses the CPU.",
            tensorrt_extra,
        )
    if facts.torch_sees_gpu is False:
        source = "NVIDIA's build for your JetPack" if facts.jetpack else "a build for your driver"
        yield Problem("torch cannot use the GPU, so tuning uses the CPU.", f"Install {source}.")


def _extra(name: str) -> str:
    return f"In the fedprompt folder, run: pip install '.[{name}]'"


def _major(version: str) -> int:
    return int(version.partition(".")[0])


def _built_for_cuda() -> dict[str, int]:
    """TensorRT's packages say so in their names, and cuda-bindings in its version."""
    found = {
        f"{library}-cu{major}": major
        for library in ("tensorrt", "tensorrt-rtx")
        for major in _CUDA_MAJORS
        if version_of(f"{library}-cu{major}")
    }
    if version := version_of("cuda-bindings"):
        found["cuda-bindings"] = _major(version)
    return found


def _driver_cuda() -> int | None:
    version = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000 or None  # 12060 is 12.6


def _jetpack() -> int | None:
    with suppress(OSError):
        if found := re.search(r"R(\d+)", _TEGRA_RELEASE.read_text()):
            return _JETPACKS.get(int(found[1]), max(_JETPACKS.values()))
    return None

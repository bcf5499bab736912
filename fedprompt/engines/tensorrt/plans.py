"""Building a TensorRT plan on the machine that will run it, and keeping it for the next start."""

import hashlib
import logging
import os
import platform
import time
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import write_atomically
from fedprompt.engines.base import Graph, cache_folder
from fedprompt.engines.tensorrt.library import import_library

log = logging.getLogger(__name__)

_LIBRARY = import_library()
trt = _LIBRARY.module

MAX_PLANS = 6  # a device uses up to 3, so those of the bundle before can stay

_MARK = b"fedprompt plan 1\n"  # then the plan's SHA-256, then the plan
_HEADER_BYTES = len(_MARK) + hashlib.sha256().digest_size


class _Logger(trt.ILogger):  # type: ignore[name-defined]
    """Passes TensorRT's errors to the log. Its own logger prints them among a command's results."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)

    def log(self, severity: Any, message: str) -> None:
        if int(severity) <= int(trt.ILogger.ERROR):
            log.warning("TensorRT: %s", message)


_LOGGER = _Logger()  # TensorRT takes one for the whole process


def load_or_build(graph: Graph, path: Path) -> Any:
    """The engine from the cached plan, which is built first if it is absent or unusable."""
    with ExitStack() as stack:
        with suppress(OSError):  # a read-only cache still serves
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))  # one build, not two at once
        cached = _read(path)
        if cached and (engine := runtime().deserialize_cuda_engine(cached)) is not None:
            _mark_used(path)
            return engine
        log.info("Building a TensorRT engine. This is done once, and takes minutes")
        plan = build(graph)
        _remove_least_used(path)
        try:
            write_atomically(path, _header(plan) + plan)
            _mark_used(path)
        except FedPromptError as error:
            log.warning("%s Or set FEDPROMPT_CACHE. Until then, each start builds anew.", error)
    if (engine := runtime().deserialize_cuda_engine(plan)) is None:
        raise _failure("load the engine that it has just built")
    return engine


@cache
def runtime() -> Any:
    """Kept for good, since it must outlive every engine."""
    return _start(trt.Runtime)


def plan_path(graph: Graph, gpu: str) -> Path:
    """Named after all that a plan depends on. The graph's hash covers its precision."""
    system = (platform.system(), platform.machine())
    key = (graph.sha256, trt.__version__, gpu, *system, tuple(graph.batches))
    return cache_folder() / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.plan"


def _plans_beside(path: Path) -> list[Path]:
    """The other plans, the last used first."""
    plans = set(path.parent.glob(f"{'[0-9a-f]' * 32}.plan")) - {path}
    return sorted(plans, key=lambda plan: plan.stat().st_mtime, reverse=True)


def _mark_used(path: Path) -> None:
    """As later than any other, whatever the clock says."""
    with suppress(OSError):
        now = max([time.time(), *(plan.stat().st_mtime + 1 for plan in _plans_beside(path)[:1])])
        os.utime(path, (now, now))


def _remove_least_used(new: Path) -> None:
    """A process that serves from one has it in memory."""
    with suppress(OSError):
        for plan in _plans_beside(new)[MAX_PLANS - 1 :]:
            plan.unlink()
            plan.with_suffix(".lock").unlink(missing_ok=True)
            log.info("Removed the TensorRT plan that was unused for longest, %s", plan)


def _start(kind: Any) -> Any:
    try:
        return kind(_LOGGER)
    except TypeError as error:  # how its bindings report that CUDA would not start
        raise FedPromptError(
            f"{_LIBRARY} cannot start CUDA. Its own messages are above. "
            "Install the TensorRT that is built for this driver's CUDA release."
        ) from error


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    plan = content[_HEADER_BYTES:]
    return plan if content.startswith(_header(plan)) else None


def _header(plan: bytes) -> bytes:
    return _MARK + hashlib.sha256(plan).digest()


def build(graph: Graph) -> bytes:
    """TensorRT for RTX does this without a GPU."""
    builder = _start(trt.Builder)
    # The graph's own types decide the precision. TensorRT 11 knows no other way.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _LOGGER)
    if not parser.parse_from_file(str(graph.path)):
        cause = parser.get_error(0).desc() if parser.num_errors else "no reason given"
        raise _failure(f"parse {graph.path} ({cause})")
    profile = builder.create_optimization_profile()
    for name in graph.batched:
        each = graph.inputs[name].shape[1:]
        profile.set_shape(name, *((batch, *each) for batch in graph.batches))
    config = builder.create_builder_config()
    if config.add_optimization_profile(profile) < 0:
        raise _failure("take the optimisation profile")
    config.clear_flag(trt.BuilderFlag.TF32)  # what is float32 in the graph stays so
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise _failure(f"build an engine from {graph.path}")
    return bytes(plan)


def _failure(action: str) -> FedPromptError:
    return FedPromptError(
        f"{_LIBRARY} cannot {action}. Its own messages are above. "
        "Free some GPU memory, or choose another --engine."
    )

"""Running ONNX graphs: a bundle's, or a detector. No torch."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fedprompt.core.errors import FedPromptError, require_extra
from fedprompt.core.machine import usable_cores
from fedprompt.core.records import suggest
from fedprompt.engines.base import (
    MAX_BATCH,
    USUAL_BATCH,
    Engine,
    Graph,
    NotHereError,
    require_modules,
)
from fedprompt.engines.fastest import open_unless_slower
from fedprompt.engines.graphs import ImageGraphs
from fedprompt.formats.bundle import GRAPH, TEXT_GRAPH, Bundle, Precision
from fedprompt.formats.reference import Reference, load_references

if TYPE_CHECKING:
    from fedprompt.engines.onnx_runtime import CpuEngine

log = logging.getLogger(__name__)

_TIMED_BATCH = 4
_BF16_TOLERANCE = 0.05  # of the relative error. The default bundle has 0.02, and in int8 0.06.


def _tensorrt(graph: Graph, threads: int) -> Engine:
    from fedprompt.engines.tensorrt.engine import TensorRtEngine

    return TensorRtEngine(graph)


def _cuda(graph: Graph, threads: int) -> Engine:
    require_modules("cuda", "gpu", "onnxruntime")
    from fedprompt.engines.cuda import CudaEngine

    return CudaEngine(graph, threads)


def _openvino(graph: Graph, threads: int) -> Engine:
    require_modules("openvino", "openvino", "openvino")
    from fedprompt.engines.openvino import OpenVinoEngine

    return OpenVinoEngine(graph, threads)


def _cpu(graph: Graph, threads: int) -> Engine:
    return open_on_cpu(graph.path, threads)


# In the order that `auto` tries them, which is fastest first on most machines.
ENGINES: dict[str, Callable[[Graph, int], Engine]] = {
    "tensorrt": _tensorrt,
    "cuda": _cuda,
    "openvino": _openvino,
    "cpu": _cpu,
}
GPU_ENGINES = ("tensorrt", "cuda")


def open_engine(
    bundle: Bundle, name: str = "auto", threads: int | None = None, *, allows_bf16: bool = False
) -> Engine:
    """A bundle's image graph, on an engine that gives the bundle's reference outputs.

    With `allows_bf16`, OpenVINO runs a float graph in bf16 where the processor has that, and the
    outputs stay as close as int8 must. If they do not, it runs in float32.
    """
    references = load_references(bundle, GRAPH)
    graphs = ImageGraphs(bundle, references[0])
    threads = threads or usable_cores()
    tries_bf16 = allows_bf16 and bundle.manifest.precision != "int8" and graphs.whole.is_large

    def open_in_bf16() -> Engine | None:
        require_modules("openvino", "openvino", "openvino")
        from fedprompt.engines.openvino import has_bf16

        if not has_bf16():
            return None
        engine = graphs.open_on(partial(_openvino, threads=threads), allows_bf16=True)
        error = max(reference.at_batch(2).error_of(engine.run) for reference in references)
        if error > _BF16_TOLERANCE:
            log.info("Serving without bf16, in which the relative error is %.1e", error)
            return None
        return engine

    def open_checked(candidate: str) -> Engine:
        _check_precision(candidate, bundle.manifest.precision)
        if candidate in GPU_ENGINES and bundle.manifest.precision == "int8":
            if graphs.signed is None:
                raise NotHereError(candidate, "this int8 bundle is for CPUs", "Export it again")
            engine = ENGINES[candidate](graphs.signed, threads)
        elif candidate == "openvino" and tries_bf16 and (rounded := open_in_bf16()):
            return rounded
        else:
            engine = graphs.open_on(lambda graph: ENGINES[candidate](graph, threads))
        # A GPU engine picks its kernels by batch size, and can be wrong at one of them.
        sizes = [(1, USUAL_BATCH, MAX_BATCH)] * 2 if candidate in GPU_ENGINES else [(1,), (2,)]
        cases = zip(references, sizes, strict=True)
        _check(engine, [reference.at_batch(size) for reference, own in cases for size in own])
        return engine

    if check_engine_name(name) != "auto":
        return open_checked(name)
    timed = references[0].at_batch(_TIMED_BATCH).inputs
    raced = replace(graphs.whole, allows_bf16=tries_bf16)
    return choose_engine(name, partial(open_unless_slower, open_checked, raced, threads, timed))


def check_engine_name(typed: str) -> str:
    name = typed.strip().lower()
    if name != "auto" and name not in ENGINES:
        raise FedPromptError(f"Unknown engine {name!r}. {suggest(name, ['auto', *ENGINES])}")
    return name


def choose_engine(
    name: str, open_checked: Callable[[str], Engine], among: Sequence[str] = tuple(ENGINES)
) -> Engine:
    """`auto` takes the first engine that proves right. One asked for by name never falls back."""
    name = check_engine_name(name)
    if name != "auto":
        return open_checked(name)
    passed_over = []
    for candidate in among[:-1]:
        try:
            engine = open_checked(candidate)
            break
        except NotHereError as error:
            passed_over.append(f"{candidate}: {error.cause}")
        except FedPromptError as error:
            log.warning("%s Trying the next engine.", error)
            passed_over.append(f"{candidate}: it failed")
    else:
        engine = open_checked(among[-1])
    if passed_over:
        engine.description += f" ({'; '.join(passed_over)})"
    return engine


def check_tensorrt(precision: Precision) -> None:
    """Stop before a long export if TensorRT could not take its result."""
    from fedprompt.engines.tensorrt.engine import find_tensorrt

    try:
        _check_precision("tensorrt", precision)
        find_tensorrt()
    except NotHereError as error:
        raise FedPromptError(
            f"Cannot build a TensorRT engine here: {error.cause}. {error.remedy}, or leave out "
            "--tensorrt: a device builds its own from the bundle."
        ) from error


def open_text_engine(bundle: Bundle, threads: int | None = None) -> Engine:
    """The text graph runs only when prompts or classes change, so the CPU does for it."""
    engine = open_on_cpu(bundle.checked_path(TEXT_GRAPH), threads)
    _check(engine, load_references(bundle, TEXT_GRAPH))
    return engine


def open_on_cpu(graph: Path, threads: int | None = None) -> "CpuEngine":
    """Unchecked, for a graph that has no reference outputs."""
    require_extra("cpu", "Serving on the CPU")
    from fedprompt.engines.onnx_runtime import CpuEngine

    return CpuEngine(graph, threads or usable_cores())


def _check_precision(name: str, precision: Precision) -> None:
    if name == "cuda" and precision == "int8":
        cause = "int8 is for CPUs and TensorRT"
        raise NotHereError(name, cause, "Export with --precision fp16 for this engine")


def _check(engine: Engine, references: list[Reference]) -> None:
    for reference in references:
        if (error := reference.error_of(engine.run)) > reference.tolerance:
            raise FedPromptError(
                f"{engine.description} is refused, as it misses the bundle's reference outputs: "
                f"relative error {error:.1e}, where {reference.tolerance:.1e} is allowed. "
                "Use another --engine or another release of it, or export with --precision fp32."
            )

"""Which CPU engine is the faster. That depends on the processor, so it is measured, once."""

import hashlib
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from fedprompt.core.errors import FedPromptError, is_installed
from fedprompt.core.files import write_atomically
from fedprompt.core.machine import cpu_name, notable_cpu_flags
from fedprompt.engines.base import Engine, Graph, NotHereError, cache_folder, version_of
from fedprompt.formats.tensorfile import Tensors

log = logging.getLogger(__name__)

_TURNS = 3
_CLEAR_LEAD = 1.15  # less than this may be noise, and then the usual order stands


def open_unless_slower(
    open_checked: Callable[[str], Engine], graph: Graph, threads: int, inputs: Tensors, name: str
) -> Engine:
    """Open an engine. OpenVINO gives way to ONNX Runtime on a processor where that is faster."""
    has_rival = name == "openvino" and is_installed("onnxruntime")
    if not has_rival or not graph.is_large:
        return open_checked(name)
    slower = NotHereError(name, "slower on this processor", "Use the engine 'cpu'")
    releases = [version_of(own) for own in ("openvino", "onnxruntime", "onnxruntime-gpu")]
    facts = [graph.sha256, graph.allows_bf16, threads, cpu_name(), notable_cpu_flags(), releases]
    verdict = cache_folder() / "fastest" / hashlib.sha256(repr(facts).encode()).hexdigest()
    winner = None
    with suppress(OSError):
        winner = verdict.read_text("ascii", "replace")
    if winner == "cpu":
        raise slower
    engine = open_checked(name)
    if winner != name:
        # A rival that fails is no rival. With no cache, they are timed at every start.
        with suppress(FedPromptError):
            winner = _race({name: engine, "cpu": open_checked("cpu")}, inputs)
            write_atomically(verdict, winner.encode())
    if winner == "cpu":
        raise slower
    return engine


def _race(engines: Mapping[str, Engine], inputs: Tensors) -> str:
    """Time them in turns. The first wins unless another is clearly faster."""
    turns = [
        {name: _seconds(engine, inputs) for name, engine in engines.items()} for _ in range(_TURNS)
    ]
    best = {name: min(turn[name] for turn in turns) for name in engines}
    log.info("One call takes %s", ", ".join(f"{1e3 * s:.0f} ms on {n}" for n, s in best.items()))
    usual, fastest = next(iter(best)), min(best, key=best.__getitem__)
    return fastest if best[usual] > _CLEAR_LEAD * best[fastest] else usual


def _seconds(engine: Engine, inputs: Tensors) -> float:
    start = time.perf_counter()
    engine.run(inputs)
    return time.perf_counter() - start

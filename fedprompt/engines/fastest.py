"""Which CPU engine is the faster. That depends on the processor, so it is measured, once."""

import hashlib
import logging
import time
from collections.abc import Mapping
from contextlib import suppress

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import write_atomically
from fedprompt.core.machine import cpu_name, notable_cpu_flags
from fedprompt.engines.base import Engine, Graph, cache_folder, version_of
from fedprompt.formats.tensorfile import Tensors

log = logging.getLogger(__name__)

_TURNS = 3
_CLEAR_LEAD = 1.15  # less than this may be noise, and then the usual order stands
_SMALLEST_GRAPH_BYTES = 5_000_000  # a call to a smaller one is too short to time


class Verdict:
    """The faster engine for one graph on this machine, kept in the cache folder."""

    def __init__(self, graph: Graph, threads: int) -> None:
        self.is_worth_timing = graph.path.stat().st_size >= _SMALLEST_GRAPH_BYTES
        releases = [version_of(name) for name in ("openvino", "onnxruntime", "onnxruntime-gpu")]
        facts = [graph.sha256, threads, cpu_name(), notable_cpu_flags(), releases]
        self._path = cache_folder() / "fastest" / hashlib.sha256(repr(facts).encode()).hexdigest()

    def recall(self) -> str | None:
        with suppress(OSError):
            return self._path.read_text("ascii", "replace")
        return None

    def reach(self, engines: Mapping[str, Engine], inputs: Tensors) -> str:
        """Time them in turns. The first wins unless another is clearly faster."""
        turns = [
            {name: _seconds(engine, inputs) for name, engine in engines.items()}
            for _ in range(_TURNS)
        ]
        best = {name: min(turn[name] for turn in turns) for name in engines}
        log.info(
            "One call takes %s", ", ".join(f"{1e3 * s:.0f} ms on {n}" for n, s in best.items())
        )
        usual, fastest = next(iter(best)), min(best, key=best.__getitem__)
        winner = fastest if best[usual] > _CLEAR_LEAD * best[fastest] else usual
        with suppress(OSError, FedPromptError):  # with no cache, it is timed at every start
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, winner.encode())
        return winner


def _seconds(engine: Engine, inputs: Tensors) -> float:
    start = time.perf_counter()
    engine.run(inputs)
    return time.perf_counter() - start

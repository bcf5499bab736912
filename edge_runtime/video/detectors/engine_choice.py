"""Choosing an engine and a batch size for a detector, which comes with no reference outputs."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.edge_runtime.video.detectors.network import Network, Runner, repeated
from fedprompt.edge_runtime.video.detectors.presets import Preset
from fedprompt.engines import ENGINES, GPU_ENGINES, check_engine_name, choose_engine, open_on_cpu
from fedprompt.engines.base import Batches, Engine, Graph, NotHereError
from fedprompt.formats.tensorfile import Tensors

if TYPE_CHECKING:
    from fedprompt.edge_runtime.video.detectors.windows import Windows

log = logging.getLogger(__name__)

_FREE_BATCHES = Batches(least=1, usual=4, most=8)
_TOLERANCE = 0.05  # of the relative error. A wrong engine is far off, and fp16 is not.
_RANKED_TOLERANCE = 0.1  # near ties also change which rows make the cut
_LEAST_NORM = 0.1  # scores that are all near 0 may differ by much of themselves, and do no harm


class EngineChoice:
    """Holds every way to run a network to what the CPU gives for one picture, the probe."""

    def __init__(
        self,
        network: Network,
        preset: Preset,
        probe: np.ndarray,
        scores_of: Callable[[Tensors], np.ndarray],
        threads: int,
    ) -> None:
        self._network = network
        self._preset = preset
        self._probe = probe
        self._scores_of = scores_of
        self._threads = threads
        self._tolerance = _RANKED_TOLERANCE if preset.layout.is_ranked else _TOLERANCE
        (self._expected,) = network(probe[None])
        self._cpu = network.runner
        self._name = "cpu"  # of the engine that was chosen
        if self._takes_any_batch():
            self._cpu = replace(self._cpu, batches=_FREE_BATCHES)

    def open(self, name: str) -> Runner:
        """A named engine that is here, but cannot run this graph rightly, gives way to the next."""
        name = check_engine_name(name)
        try:
            engine = choose_engine(name, self._open_checked)
        except NotHereError:
            raise
        except FedPromptError as error:
            # The name is chosen for the backbone, and should not rule out a detector that works.
            log.warning("%s The detector runs on another engine.", error)
            others = ("cuda", "cpu") if name == "tensorrt" else ("cpu",)
            engine = choose_engine("auto", self._open_checked, among=others)
        if engine is self._cpu.engine and self._preset.is_tiled and self._threads > 1:
            return self._side_by_side()
        return Runner(engine, self._cpu.batches)

    def open_windows(self) -> "Windows | None":
        """Call it after `open`. A GPU gets none, as it is fastest with one shape."""
        if self._name in GPU_ENGINES:
            return None
        from fedprompt.edge_runtime.video.detectors.windows import Windows  # which loads onnx

        try:
            windows = Windows(self._graph(), self._name, self._threads)
            whole = np.array([0, 0, *self._network.size[::-1]])
            if (error := self._error_of(windows(self._probe, whole))) > self._tolerance:
                raise FedPromptError(f"its relative error is {error:.1e}")
        except Exception as error:  # the engines' errors share no base class
            log.warning("The detector takes whole frames only: %s.", first_line(error))
            return None
        return windows

    def _graph(self) -> Graph:
        graph = self._network.graph(self._probe, self._expected, self._cpu.batches)
        return replace(graph, allows_bf16=self._preset.allows_bf16)

    def _side_by_side(self) -> Runner:
        """A thread for each tile. The layers of so small a network are too brief to share out."""
        engine = open_on_cpu(self._network.onnx_path, threads=1)
        engine.description = self._cpu.engine.description
        least = self._cpu.batches.least
        pool = ThreadPoolExecutor(self._threads, "detector")
        return Runner(engine, Batches(least, least, least), pool)

    def _takes_any_batch(self) -> bool:
        """A trace can fix the batch inside a graph that declares it free."""
        # NMS leaves nothing of the probe to compare.
        if not self._network.has_free_batch or self._network.has_part("NonMaxSuppression"):
            return False
        pair = np.stack([self._probe[:, ::-1], self._probe])
        try:
            _, found = self._network(pair, Runner(self._cpu.engine, _FREE_BATCHES))
        except FedPromptError:
            return False
        return self._error_of(found) <= self._tolerance

    def _open_checked(self, name: str) -> Engine:
        if name == "cpu":
            return self._cpu.engine
        batches = self._cpu.batches
        engine = ENGINES[name](self._graph(), self._threads)
        # A GPU engine picks its kernels by batch size, and can be wrong at one of them.
        for count in {*batches} if name in GPU_ENGINES else {batches.least}:
            found = self._network(repeated(self._probe, count), Runner(engine, batches))
            if (error := max(map(self._error_of, found))) > self._tolerance:
                raise FedPromptError(
                    f"{engine.description} is refused for {self._network.path}, as it differs "
                    f"from {self._cpu.engine.description}: relative error {error:.1e}, where "
                    f"{self._tolerance:.1e} is allowed."
                )
        self._name = name
        return engine

    def _error_of(self, found: Tensors) -> float:
        expected = self._expected
        if any(found[name].shape != expected[name].shape for name in expected):
            return np.inf
        pairs = [(found[name], expected[name]) for name in expected]
        # Beside boxes in pixels, the scores would count for nothing.
        pairs.append((self._scores_of(found), self._scores_of(expected)))
        return max(_relative_error(*pair, self._preset.layout.is_ranked) for pair in pairs)


def _relative_error(found: np.ndarray, expected: np.ndarray, in_any_order: bool) -> float:
    found = np.array(found, np.float64, ndmin=1)
    expected = np.array(expected, np.float64, ndmin=1)
    if in_any_order:
        found.sort(axis=0)
        expected.sort(axis=0)
    known = np.isfinite(expected)
    norm = max(float(np.linalg.norm(expected[known])), _LEAST_NORM)
    error = np.linalg.norm(found[known] - expected[known]) / norm
    return float(error) if np.isfinite(error) else np.inf

"""Checks of one engine: swaps under load, and speed against a graph without prompts."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.images import to_pixels
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.synthetic import draw_strangers
from fedprompt.diagnostics.bench.figures import rate, ratio, repeating, seconds, take_turns
from fedprompt.diagnostics.checkup.models import Baseline
from fedprompt.diagnostics.checkup.results import SkippedError
from fedprompt.edge_runtime.inference.classifier import Classifier
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.inference.tasks import open_runner
from fedprompt.engines import GPU_ENGINES
from fedprompt.engines.base import USUAL_BATCH
from fedprompt.formats.bundle import FIRST_PROMPTS, Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.formats.reference import ADAPTERS
from fedprompt.methods import method_of

_FEWEST_SWAPS = 24
_FEWEST_CALLS = 12
_MOST_SWAPS = 200  # should the calls stop
_SWAPS_A_CALL = 4
_SHARE_OF_A_SWAP = 0.1  # how far an output may stray, beside how far a swap moves it
_SHARE_OF_A_PEAK = 0.02  # the same where there is no swap, beside the largest output
_LEAST_TOLERANCE = 1e-5
_TIMED_S = 1.0  # for each batch size, within the limits below
_FEWEST_TURNS = 7
_MOST_TURNS = 100
_LEAST_GPU_RATIO = 0.95
_NOISE = {ADAPTERS: 0.02}  # more could leave the range of float16


class EngineCheck:
    """A bundle on one engine, opened and held to its references just as a device does."""

    def __init__(self, bundle: Bundle, baseline: Baseline, engine: str, threads: int) -> None:
        self._baseline = baseline
        self._engine = engine
        self._threads = threads
        self.runner = open_runner(bundle, engine=engine, threads=threads)
        # Two batches, so that a swap between them would show.
        people = draw_strangers(USUAL_BATCH + 1)
        self._pixels = np.stack([to_pixels(person, bundle.architecture) for person in people])
        self.first = Prompts.load(bundle.checked_path(FIRST_PROMPTS), bundle)
        self.runner.load_prompts(self.first)

    def swaps(self) -> str:
        """Every call must give the outputs of one set of prompts, never a mixture."""
        versions = [self.first, _shaken(self.first, self.runner.bundle)]
        wholes = [self._outputs(self.runner.trying(prompts)) for prompts in versions]
        change = _distance(*wholes)
        if change <= _LEAST_TOLERANCE:
            on_cpu = open_runner(self.runner.bundle, engine="cpu", threads=self._threads)
            if _distance(*(self._outputs(on_cpu.trying(p)) for p in versions)) > _LEAST_TOLERANCE:
                raise FedPromptError("New prompts change nothing. Choose another --engine.")
            raise SkippedError("this bundle's prompts do not change its outputs")
        pause = seconds(partial(self._outputs, self.runner)) / _SWAPS_A_CALL
        timings: list[float] = []
        with self._serving(wholes, _SHARE_OF_A_SWAP * change) as calls:
            while len(timings) < (_FEWEST_SWAPS if len(calls) >= _FEWEST_CALLS else _MOST_SWAPS):
                for prompts in reversed(versions):
                    time.sleep(pause)
                    timings.append(seconds(partial(self.runner.load_prompts, prompts)))
        median_ms = 1e3 * statistics.median(timings)
        return (
            f"{len(timings)} swaps of {median_ms:.1f} ms in {len(calls)} calls, none of them mixed"
        )

    @contextmanager
    def under_load(self) -> Iterator[None]:
        """Serve all the while, and fail if an output changes."""
        whole = self._outputs(self.runner)
        with self._serving([whole], _SHARE_OF_A_PEAK * float(np.abs(whole).max())):
            yield

    def speed(self, batch: int) -> str:
        """Of the engines alone, with their copies to and from a GPU. Resizing is left out."""
        contenders = {"own": partial(self.runner.run_graph, self._pixels[:batch])}
        try:
            contenders["plain"] = partial(self._plain.run_graph, self._pixels[:batch])
        except SkippedError as error:
            why_alone = f"not compared with a prompt-free engine, as {error}"
        turns = int(np.clip(_TIMED_S / seconds(contenders["own"]), _FEWEST_TURNS, _MOST_TURNS))
        times = take_turns(f"Timing batch {batch}", contenders, turns)
        speed = f"{rate(batch, times['own']).value:.1f} images/s"
        if "plain" not in times:
            return f"{speed}; {why_alone}"
        share = ratio(times["plain"], times["own"])
        is_slow = self._engine in GPU_ENGINES and share.value < _LEAST_GPU_RATIO
        return (
            f"{speed}, {share.value:.2f}x a prompt-free engine "
            f"({share.low:.2f} to {share.high:.2f} in {turns} turns)"
            f"{'. That is more than 5% slower: please report it' if is_slow else ''}"
        )

    @cached_property
    def _plain(self) -> Runner:
        return open_runner(self._baseline.bundle, engine=self._engine, threads=self._threads)

    @contextmanager
    def _serving(self, wholes: list[np.ndarray], tolerance: float) -> Iterator[list[bool]]:
        def call_is_whole() -> bool:
            found = self._outputs(self.runner)
            return any(_distance(found, whole) <= tolerance for whole in wholes)

        with repeating(call_is_whole) as calls:
            yield calls
        if not all(calls):
            raise FedPromptError(
                f"{calls.count(False)} of {len(calls)} calls on {self._engine} gave outputs that "
                "belong to none of the prompts. Choose another --engine."
            )

    def _outputs(self, runner: Embedder | Classifier) -> np.ndarray:
        if isinstance(runner, Classifier):
            return runner.probabilities(self._pixels)
        return runner(self._pixels)


def _shaken(prompts: Prompts, bundle: Bundle) -> Prompts:
    """With noise on all that tuning would change."""
    rng, method = seeded_rng("checkup"), method_of(bundle)
    untuned = method.untuned if method.needs_torch else ()  # or nothing would be left
    noisy = {
        name: tensor + _NOISE.get(name, 1) * rng.standard_normal(tensor.shape, np.float32)
        for name, tensor in prompts.tensors.items()
        if name not in untuned
    }
    return prompts.followed_by(prompts.tensors | noisy)


def _distance(found: np.ndarray, expected: np.ndarray) -> float:
    """Infinite if a value is not a number."""
    return float(np.nan_to_num(np.abs(found - expected).max(), nan=np.inf, posinf=np.inf))

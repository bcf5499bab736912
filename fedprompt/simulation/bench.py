"""Serving and tuning speed, as ratios to the paper's literal form in eager torch."""

import logging
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fedprompt.core.architecture import Architecture
from fedprompt.core.bundle import FIRST_PROMPTS, Bundle
from fedprompt.core.errors import FedPromptError
from fedprompt.core.machine import usable_cores
from fedprompt.core.progress import with_progress
from fedprompt.core.prompts import Prompts
from fedprompt.core.seeding import seeded_rng
from fedprompt.edge_runtime import Embedder
from fedprompt.export import export_bundle
from fedprompt.methods.base import Batch, Start
from fedprompt.methods.fedbprompt import FedBPrompt
from fedprompt.methods.fedbprompt.learner import PromptLearner
from fedprompt.methods.fedbprompt.literal import LiteralTransformer
from fedprompt.methods.fedbprompt.settings import PromptOptions, Tuning
from fedprompt.model.towers import Towers
from fedprompt.trainer.backbones import Backbone

log = logging.getLogger(__name__)

_VIT_BASE = Architecture(
    width=768, depth=12, heads=12, mlp_width=3072, patch=16, stride=16, size=(256, 128)
)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Medians over the repeats. A ratio is of two timings taken one after the other."""

    images_per_s: float
    literal_images_per_s: float
    ratio: float
    lowest_ratio: float
    highest_ratio: float


@dataclass(frozen=True, kw_only=True)
class BenchResult:
    model: str
    prompts: int
    batch: int
    threads: int
    engine: str
    serving: Comparison
    tuning: Comparison


def standard_bundle(folder: Path) -> Bundle:
    """Weights do not change the speed, so nothing is downloaded."""
    return export_bundle(Backbone.random("ViT-B/16 (random weights)", _VIT_BASE), folder)


def run_bench(bundle: Bundle, *, batch: int, repeats: int, threads: int | None) -> BenchResult:
    """Both sides run on the CPU in float32, from the same pixels and prompts."""
    if bundle.spec.method != FedBPrompt.name:
        raise FedPromptError(
            f"The benchmark times {FedBPrompt.name}. Give a bundle of that method."
        )
    threads = threads or usable_cores()
    first = Prompts.load(bundle.checked_path(FIRST_PROMPTS), bundle)
    options = PromptOptions.model_validate(first.header.options)
    embedder = Embedder(bundle, first, engine="cpu", threads=threads, batch_size=batch)
    model = Towers.load(bundle, threads, "cpu").image
    literal = LiteralTransformer.like(model, options, first.tensors["bias"])

    shape = (batch, *bundle.architecture.size, 3)
    pixels = seeded_rng("bench").integers(256, size=shape, dtype=np.uint8)
    rows, prompts = torch.arange(batch), torch.tensor(first.tensors["prompts"])
    crops = Batch(inputs=torch.tensor(pixels), labels=rows // 2, cameras=rows % 2)

    @torch.inference_mode()
    def serve_literally() -> np.ndarray:
        return torch.nn.functional.normalize(literal(crops.inputs, prompts)).numpy()

    if not np.allclose(embedder(pixels), serve_literally(), atol=1e-3):
        raise FedPromptError("The engine and the literal form disagree. Export the bundle again.")
    people = [str(number) for number in range(batch)]
    start = Start(tensors=first.tensors, local_state={}, names=people, rng=seeded_rng(0))
    ours, theirs = (
        PromptLearner(network, options, Tuning(), start) for network in (model, literal)
    )
    return BenchResult(
        model=bundle.description,
        prompts=options.count,
        batch=batch,
        threads=threads,
        engine=embedder.engine,
        serving=_compare("serving", lambda: embedder(pixels), serve_literally, batch, repeats),
        tuning=_compare(
            "tuning", lambda: ours.step(crops), lambda: theirs.step(crops), batch, repeats
        ),
    )


def _compare(
    what: str, ours: Callable[[], object], literal: Callable[[], object], batch: int, repeats: int
) -> Comparison:
    """The two take turns, so that a change in the machine's speed reaches both."""
    log.info("Timing %s", what)
    turns = with_progress(range(1 + repeats), f"Timing {what}")
    pairs = [(_seconds(ours), _seconds(literal)) for _ in turns][1:]  # the first warms up
    ratios = [slow / fast for fast, slow in pairs]
    return Comparison(
        images_per_s=batch / statistics.median(fast for fast, _ in pairs),
        literal_images_per_s=batch / statistics.median(slow for _, slow in pairs),
        ratio=statistics.median(ratios),
        lowest_ratio=min(ratios),
        highest_ratio=max(ratios),
    )


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start

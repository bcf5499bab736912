"""Tuning steps to measure. This imports no more than a device does, so that memory is alike."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedprompt.core.machine import Resources
from fedprompt.core.seeding import seeded_rng
from fedprompt.diagnostics.bench.fresh import peak_memory_mb
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.methods.base import Batch, Start
from fedprompt.methods.fedbprompt.learner import PromptLearner
from fedprompt.methods.fedbprompt.literal import LiteralTransformer
from fedprompt.methods.fedbprompt.settings import PromptOptions, Tuning
from fedprompt.model.towers import Towers, has_bf16

LITERAL = "A: literal form"
MEMORY_BATCH = 32
_MODES = {
    "fp32": Resources(precision="fp32"),
    "fp32, low memory": Resources(precision="fp32", low_memory=True),
    "bf16": Resources(precision="bf16"),
}


def tuning_step(
    bundle: Bundle,
    prompts: Prompts,
    threads: int,
    mode: str,
    batch: int,
    processor: str | None = "cpu",
) -> Callable[[], float]:
    towers = (
        literal_towers(bundle, prompts, threads)
        if mode == LITERAL
        else Towers.load(bundle, threads, processor, _MODES[mode])
    )
    people, rows = [str(number) for number in range(batch)], towers.tensor(np.arange(batch))
    shape = (batch, *bundle.architecture.size, 3)
    pixels = towers.tensor(seeded_rng("bench").integers(256, size=shape, dtype=np.uint8))
    start = Start(tensors=prompts.tensors, local_state={}, names=people, rng=seeded_rng(0))
    learner = PromptLearner(towers, _options(prompts), Tuning(), start)
    return lambda: learner.step(Batch(inputs=pixels, labels=rows // 2, cameras=rows % 2))


def literal_towers(bundle: Bundle, prompts: Prompts, threads: int) -> Towers:
    towers = Towers.load(bundle, threads, "cpu")
    literal = LiteralTransformer.like(towers.image, _options(prompts), prompts.tensors["bias"])
    return replace(towers, image=literal)


def modes() -> list[str]:
    return [LITERAL, *(mode for mode in _MODES if mode != "bf16" or has_bf16("cpu"))]


def _options(prompts: Prompts) -> PromptOptions:
    return PromptOptions.model_validate(prompts.header.options)


def peak_of_a_step(bundle: Bundle, prompts: Prompts, threads: int, mode: str) -> float:
    tuning_step(bundle, prompts, threads, mode, MEMORY_BATCH)()
    return peak_memory_mb()

"""Tuning steps to measure. This imports no more than a device does, so that memory is alike."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fedprompt.core.machine import Resources
from fedprompt.core.seeding import seeded_rng
from fedprompt.diagnostics.bench.fresh import peak_memory_mb
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.methods.base import Batch, Start
from fedprompt.methods.fedbprompt.learner import PromptLearner
from fedprompt.methods.fedbprompt.settings import PromptOptions, Tuning
from fedprompt.model.towers import Towers

Load: TypeAlias = Callable[[Bundle, Prompts, int], Towers]  # on so many threads


def load_towers(
    bundle: Bundle, prompts: Prompts, threads: int, processor: str | None, resources: Resources
) -> Towers:
    return Towers.load(bundle, threads, processor, resources)


def tuning_step(
    load: Load, bundle: Bundle, prompts: Prompts, threads: int, batch: int
) -> Callable[[], float]:
    """Make a function that takes one step on random pixels."""
    towers = load(bundle, prompts, threads)
    people, rows = [str(number) for number in range(batch)], towers.tensor(np.arange(batch))
    shape = (batch, *bundle.architecture.size, 3)
    pixels = towers.tensor(seeded_rng("bench").integers(256, size=shape, dtype=np.uint8))
    start = Start(tensors=prompts.tensors, local_state={}, names=people, rng=seeded_rng(0))
    options = PromptOptions.model_validate(prompts.header.options)
    learner = PromptLearner(towers, options, Tuning(), start)
    return lambda: learner.step(Batch(inputs=pixels, labels=rows // 2, cameras=rows % 2))


def peak_of_a_step(load: Load, bundle: Bundle, prompts: Prompts, threads: int, batch: int) -> float:
    tuning_step(load, bundle, prompts, threads, batch)()
    return peak_memory_mb()

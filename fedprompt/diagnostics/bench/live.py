"""Serving while prompts are swapped, and while they are tuned."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from fedprompt.core.machine import run_in_background
from fedprompt.core.progress import with_progress
from fedprompt.diagnostics.bench.figures import Figure, Plan, Row, repeating, seconds
from fedprompt.diagnostics.bench.steps import tuning_step
from fedprompt.diagnostics.bench.subject import Subject
from fedprompt.engines.base import USUAL_BATCH

_SWAPS_A_REPEAT, _SWAPS_A_CALL, _CALLS_A_REPEAT = 20, 8, 6


def measure_swaps(subject: Subject, plan: Plan) -> Iterator[Row]:
    embedder = subject.embedder("fp32", "auto", USUAL_BATCH)
    pixels = subject.pixels(USUAL_BATCH + 1)  # two batches, so that a swap between them would show
    first = subject.prompts()
    versions = [first, first.followed_by({name: -t for name, t in first.tensors.items()})]
    files, whole = [subject.folder / f"{index}.safetensors" for index in range(2)], []
    for prompts, file in zip(versions, files, strict=True):
        file.write_bytes(prompts.content)
        embedder.load_prompts(prompts)
        pause = seconds(lambda: whole.append(embedder(pixels))) / _SWAPS_A_CALL

    def call_is_whole() -> bool:
        found = embedder(pixels)
        return any(np.allclose(found, expected, atol=1e-4) for expected in whole)

    for source, choices in (("as received", versions), ("from a file", files)):
        timings = []
        with repeating(call_is_whole) as calls:
            for turn in range(_SWAPS_A_REPEAT * plan.repeats):
                time.sleep(pause)
                timings.append(1e3 * seconds(partial(embedder.load_prompts, choices[turn % 2])))
        figures = {
            "ms": Figure.of(*timings),
            "ms, p95": Figure.of(_p95(timings)),
            "calls": Figure.of(len(calls)),
            "mixed calls": Figure.of(calls.count(False)),
        }
        yield Row(f"prompts {source}", figures)
    delays = []
    for turn in range(_CALLS_A_REPEAT * plan.repeats):
        embedder.load_prompts(versions[turn % 2])
        first_call, second_call = (seconds(partial(embedder, pixels[:1])) for _ in range(2))
        delays.append(1e3 * (first_call - second_call))
    yield Row("added to the next call, which projects them", {"ms": Figure.of(*delays)})


def measure_priority(subject: Subject, plan: Plan) -> Iterator[Row]:
    """Calls come with pauses half as long as they are, in which tuning has the cores."""
    embedder, pixels = subject.embedder("fp32", "auto"), subject.pixels(USUAL_BATCH)
    call = partial(embedder, pixels)
    model = subject.bundle(), subject.prompts(), subject.threads
    step = tuning_step(*model, "fp32", USUAL_BATCH, processor=None)  # where a device would tune
    pause = min(seconds(call), seconds(call)) / 2

    def latencies() -> Iterator[float]:
        for _ in range(_CALLS_A_REPEAT):
            time.sleep(pause)
            yield 1e3 * seconds(call)

    idle: list[float] = []
    busy: list[float] = []
    steps = 0
    for _ in with_progress(range(plan.repeats), "Serving while tuning, turns done"):
        idle.extend(latencies())
        with repeating(step, run_in_background) as losses:
            busy.extend(latencies())
            steps += len(losses)  # not the last, which ends once serving has stopped
    yield Row("idle", {"ms, p95": Figure.of(_p95(idle))})
    figures = {"ms, p95": _p95(busy), "x idle": _p95(busy) / _p95(idle), "tuning steps": steps}
    yield Row("while tuning", {unit: Figure.of(value) for unit, value in figures.items()})


def _p95(samples: list[float]) -> float:
    return float(np.percentile(samples, 95))

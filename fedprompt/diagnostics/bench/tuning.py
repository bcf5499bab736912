"""Tuning: the time and the memory of a step on the CPU, and how much it delays serving."""

import time
from collections.abc import Iterator, Mapping
from functools import partial

from fedprompt.core.machine import Resources, run_in_background
from fedprompt.core.progress import with_progress
from fedprompt.diagnostics.bench.figures import (
    Figure,
    Plan,
    Row,
    p95,
    rate,
    ratio,
    repeating,
    seconds,
    take_turns,
)
from fedprompt.diagnostics.bench.fresh import in_fresh_process
from fedprompt.diagnostics.bench.steps import Load, load_towers, peak_of_a_step, tuning_step
from fedprompt.diagnostics.bench.subject import Subject
from fedprompt.engines.base import USUAL_BATCH
from fedprompt.model.towers import has_bf16

_MEMORY_BATCH = 32
_CALLS_A_REPEAT = 6
_MODES = {
    "fp32": Resources(precision="fp32"),
    "fp32, low memory": Resources(precision="fp32", low_memory=True),
    "bf16": Resources(precision="bf16"),
}


def measure_tuning(
    subject: Subject, plan: Plan, baseline: Mapping[str, Load] | None = None
) -> Iterator[Row]:
    """Time a step in each mode, also against `baseline`, or else against float32."""
    model = subject.bundle(), subject.prompts(), subject.threads
    steps = {
        name: tuning_step(load, *model, USUAL_BATCH) for name, load in _modes(baseline).items()
    }
    times = take_turns("Tuning", steps, plan.repeats)
    first = next(iter(times))
    for mode, own in times.items():
        figures = {"images/s": rate(USUAL_BATCH, own), f"x {first}": ratio(times[first], own)}
        yield Row(f"batch {USUAL_BATCH}, {mode}", figures)


def measure_memory(
    subject: Subject, plan: Plan, baseline: Mapping[str, Load] | None = None
) -> Iterator[Row]:
    """Measure a step's peak memory: that of a whole process, with torch and the weights."""
    model = subject.bundle(), subject.prompts(), subject.threads
    peaks = {
        mode: in_fresh_process(peak_of_a_step, load, *model, _MEMORY_BATCH)
        for mode, load in _modes(baseline).items()
    }
    first = next(iter(peaks))
    for mode, peak in peaks.items():
        figures = {"MB": Figure.of(peak), f"x {first}": Figure.of(peak / peaks[first])}
        yield Row(f"batch {_MEMORY_BATCH}, {mode}", figures)


def measure_priority(subject: Subject, plan: Plan) -> Iterator[Row]:
    """Time calls with and without tuning, which has the cores in pauses half as long as a call."""
    embedder, pixels = subject.embedder("fp32", "auto"), subject.pixels(USUAL_BATCH)
    call = partial(embedder, pixels)
    model = subject.bundle(), subject.prompts(), subject.threads
    as_on_a_device = partial(load_towers, processor=None, resources=_MODES["fp32"])
    step = tuning_step(as_on_a_device, *model, USUAL_BATCH)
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
    yield Row("idle", {"ms, p95": Figure.of(p95(idle))})
    figures = {"ms, p95": p95(busy), "x idle": p95(busy) / p95(idle), "tuning steps": steps}
    yield Row("while tuning", {unit: Figure.of(value) for unit, value in figures.items()})


def _modes(baseline: Mapping[str, Load] | None) -> dict[str, Load]:
    return dict(baseline or {}) | {
        mode: partial(load_towers, processor="cpu", resources=resources)
        for mode, resources in _MODES.items()
        if mode != "bf16" or has_bf16("cpu")
    }

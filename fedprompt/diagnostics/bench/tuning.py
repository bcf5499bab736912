"""The time and the memory of a tuning step on the CPU, against the literal form's."""

from collections.abc import Iterator

from fedprompt.diagnostics.bench.figures import Figure, Plan, Row, rate, ratio, take_turns
from fedprompt.diagnostics.bench.fresh import in_fresh_process
from fedprompt.diagnostics.bench.steps import (
    LITERAL,
    MEMORY_BATCH,
    modes,
    peak_of_a_step,
    tuning_step,
)
from fedprompt.diagnostics.bench.subject import Subject
from fedprompt.engines.base import USUAL_BATCH


def measure_tuning(subject: Subject, plan: Plan) -> Iterator[Row]:
    model = subject.bundle(), subject.prompts(), subject.threads
    steps = {mode: tuning_step(*model, mode, USUAL_BATCH) for mode in modes()}
    times = take_turns("Tuning", steps, plan.repeats)
    for mode, own in times.items():
        figures = {"images/s": rate(USUAL_BATCH, own), "x A": ratio(times[LITERAL], own)}
        yield Row(f"batch {USUAL_BATCH}, {mode}", figures)


def measure_memory(subject: Subject, plan: Plan) -> Iterator[Row]:
    """Of the whole process, with torch and the weights."""
    model = subject.bundle(), subject.prompts(), subject.threads
    peaks = {mode: in_fresh_process(peak_of_a_step, *model, mode) for mode in modes()}
    for mode, peak in peaks.items():
        figures = {"MB": Figure.of(peak), "x A": Figure.of(peak / peaks[LITERAL])}
        yield Row(f"batch {MEMORY_BATCH}, {mode}", figures)

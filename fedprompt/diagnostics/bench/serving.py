"""Serving: its speed, swaps of prompts under load, and what a faster precision costs in mAP."""

import time
from collections.abc import Iterator
from functools import partial
from statistics import fmean

import numpy as np

from fedprompt.data.layouts import read_dataset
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
from fedprompt.diagnostics.bench.subject import Subject
from fedprompt.edge_runtime.inference.scoring import score
from fedprompt.engines.base import USUAL_BATCH

_MORE_TURNS = 3  # for short calls, which vary more
_SWAPS_A_REPEAT = 20
_SWAPS_A_CALL = 8
_CALLS_A_REPEAT = 6


def measure_serving(subject: Subject, plan: Plan) -> Iterator[Row]:
    """Time each engine and precision, also against that engine in float32."""
    embedders = dict(subject.embedders())
    for batch in plan.batches:
        pixels = subject.pixels(batch)
        work = {name: partial(embed, pixels) for name, embed in embedders.items()}
        turns = plan.repeats * (_MORE_TURNS if batch <= USUAL_BATCH else 1)
        times = take_turns(f"Serving batch {batch}", work, turns)
        for name, own in times.items():
            exact = times[f"fp32, {name.partition(', ')[2]}"]
            figures = {"images/s": rate(batch, own), "x fp32": ratio(exact, own)}
            yield Row(f"batch {batch}, {name}", figures)


def measure_swaps(subject: Subject, plan: Plan) -> Iterator[Row]:
    """Time swaps while another thread serves, and count calls that mixed two sets of prompts."""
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
            "ms, p95": Figure.of(p95(timings)),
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


def measure_accuracy(subject: Subject, plan: Plan) -> Iterator[Row]:
    """Score the plan's data in float32, and in each faster precision."""
    datasets, exact = [read_dataset(folder) for folder in plan.data], None
    for name, embedder in subject.embedders():
        if exact is None or embedder.bundle.manifest.precision != "fp32":
            scores = [score(embedder, dataset)["mAP"] for dataset in datasets]
            exact = exact or scores
            changes = np.subtract(scores, exact).tolist()
            yield Row(name, {"mAP": _mean_of(scores), "mAP against fp32": _mean_of(changes)})


def _mean_of(values: list[float]) -> Figure:
    return Figure(fmean(values), min(values), max(values))

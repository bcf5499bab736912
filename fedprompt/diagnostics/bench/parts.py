"""The parts of the benchmark.

Serving: its speed, swaps of prompts under load, and what a faster precision costs in mAP.
Tuning: the time and the memory of a step on the CPU, and how much it delays serving.
Deployment: decoding, long lists, starting up and disk space.
"""

import logging
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from statistics import fmean

import numpy as np
from packaging.requirements import Requirement
from PIL import Image

from fedprompt.core.images import images_under, to_pixels
from fedprompt.core.machine import Resources, run_in_background
from fedprompt.core.progress import with_progress
from fedprompt.data.layouts import read_dataset
from fedprompt.data.synthetic import draw_site
from fedprompt.diagnostics.bench.figures import (
    Figure,
    Plan,
    Row,
    Section,
    p95,
    rate,
    ratio,
    repeating,
    seconds,
    take_turns,
)
from fedprompt.diagnostics.bench.fresh import embed_lists, in_fresh_process
from fedprompt.diagnostics.bench.steps import Load, load_towers, peak_of_a_step, tuning_step
from fedprompt.diagnostics.bench.subject import Subject
from fedprompt.edge_runtime.inference.bulk import Rows, run_files
from fedprompt.edge_runtime.inference.tasks import score
from fedprompt.engines.base import USUAL_BATCH
from fedprompt.model.towers import has_bf16

log = logging.getLogger(__name__)

_MORE_TURNS = 3  # for short calls, which vary more
_SWAPS_A_REPEAT = 20
_SWAPS_A_CALL = 8
_CALLS_A_REPEAT = 6

_MEMORY_BATCH = 32
_MODES = {
    "fp32": Resources(precision="fp32"),
    "fp32, low memory": Resources(precision="fp32", low_memory=True),
    "bf16": Resources(precision="bf16"),
}

_PEOPLE = 8  # of 4 crops each
_LONGER = 10
_FIRST_EMBEDDING = """
import os, sys
sys.modules["torch"] = None
from fedprompt.edge_runtime import Embedder
Embedder(sys.argv[1], engine="cpu")(sys.argv[2])
os._exit(0)
"""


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


def measure_folders(subject: Subject, plan: Plan) -> Iterator[Row]:
    """In int8 on the best engine, where all else weighs the most."""
    files, embedder = _jpegs(subject), subject.embedder("int8", "auto")

    def prepare(images: Iterator[Image.Image]) -> np.ndarray:
        return np.empty((len([to_pixels(image, subject.architecture) for image in images]), 0))

    work: dict[str, Rows] = {"all": embedder, "prepare": prepare}
    contenders = {name: partial(run_files, w, files, keep_going=False) for name, w in work.items()}
    times = take_turns("Decoding", contenders, plan.repeats)
    yield Row("decoding and resizing", {"% of all": ratio(times["prepare"], times["all"], 100)})

    lists = files, files, _LONGER * files  # the first warms up
    _, short, long = in_fresh_process(embed_lists, embedder.bundle, subject.threads, *lists)
    figures = {"x time": long[0] / short[0], "MB more": long[1] - short[1], "MB output": long[2]}
    name = f"{len(lists[2])} images against {len(files)}"
    yield Row(name, {unit: Figure.of(value) for unit, value in figures.items()})


def measure_start(subject: Subject, plan: Plan) -> Iterator[Row]:
    """From starting Python to the vector, with torch out of reach."""
    program, image = [sys.executable, "-c", _FIRST_EMBEDDING], _jpegs(subject)[0]
    run = partial(subprocess.run, check=True, start_new_session=True)  # out of Ctrl-C's reach
    starts = {
        precision: partial(run, [*program, bundle.folder, image])
        for precision, bundle in (("fp32", subject.bundle()), ("int8", subject.bundle("int8")))
    }
    for precision, timings in take_turns("Starting", starts, plan.repeats).items():
        yield Row(f"first embedding, {precision}", {"s": Figure.of(*timings)})
    files = {path for name in _needed("fedprompt", {"cpu"}) for path in _files_of(name)}
    size = sum(path.stat().st_size for path in files if path.is_file())
    yield Row("packages of fedprompt[cpu]", {"MB": Figure.of(size / 1e6)})


def _needed(name: str, extras: set[str]) -> Iterator[str]:
    """The installed distribution, and all that it requires."""
    try:
        requirements = map(Requirement, metadata.requires(name) or ())
    except metadata.PackageNotFoundError:  # such as onnxruntime, where the GPU build stands in
        return
    yield name
    for wanted in requirements:
        if not wanted.marker or any(wanted.marker.evaluate({"extra": e}) for e in {"", *extras}):
            yield from _needed(wanted.name, wanted.extras)


def _files_of(name: str) -> Iterator[Path]:
    return (Path(str(file.locate())) for file in metadata.files(name) or ())


def _jpegs(subject: Subject) -> list[Path]:
    folder = subject.folder / "crops"
    if not folder.exists():
        draw_site(folder, people=_PEOPLE)
        for path in images_under(folder):
            with Image.open(path) as image:
                image.save(path.with_suffix(".jpg"), quality=92)
            path.unlink()
    return images_under(folder)


PARTS: dict[str, Callable[[Subject, Plan], Iterator[Row]]] = {
    "serving": measure_serving,
    "tuning": measure_tuning,
    "memory": measure_memory,
    "swaps": measure_swaps,
    "priority": measure_priority,
    "folders": measure_folders,
    "start": measure_start,
    "accuracy": measure_accuracy,
}


def run_parts(subject: Subject, parts: Sequence[str], plan: Plan) -> Iterator[Section]:
    for part in parts:
        if part != "accuracy" or (plan.data and subject.tuned):  # random weights score nothing
            log.info("%s: measuring %s", subject.name, part)
            yield Section(model=subject.name, part=part, rows=list(PARTS[part](subject, plan)))

"""What serving costs beside the graph: decoding, long lists, starting up and disk space."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement
from PIL import Image

from fedprompt.core.images import images_under, to_pixels
from fedprompt.data.synthetic import draw_site
from fedprompt.diagnostics.bench.figures import Figure, Plan, Row, ratio, take_turns
from fedprompt.diagnostics.bench.fresh import embed_lists, in_fresh_process
from fedprompt.diagnostics.bench.subject import Subject
from fedprompt.edge_runtime.inference.bulk import Rows, run_files

_PEOPLE = 8  # of 4 crops each
_LONGER = 10
_FIRST_EMBEDDING = """
import os, sys
sys.modules["torch"] = None
from fedprompt.edge_runtime import Embedder
Embedder(sys.argv[1], engine="cpu")(sys.argv[2])
os._exit(0)
"""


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
    starts = {
        precision: partial(subprocess.run, [*program, bundle.folder, image], check=True)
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

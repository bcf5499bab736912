"""Writing a scene's folder: videos, detections, truth, and a config file that runs them."""

import json
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import av
import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import check_writable, writing
from fedprompt.core.progress import with_progress
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.tables import as_csv
from fedprompt.diagnostics.scenes.filming import FRAMES_PER_S, HEIGHT, WIDTH, Shot, film
from fedprompt.diagnostics.scenes.mot_files import RESULT_SUFFIX, TRUTH_SUFFIX
from fedprompt.diagnostics.scenes.plan import Pass

CONFIG = "device.toml"
EVENTS = "events.jsonl"
STATE = "state"
HEADING = "# A scene of"  # with which its config file begins

_START = "2025-01-01T09:00:00Z"
_EMPTY_END_S = 3.0  # lets the last tracks end
_JITTER = 1.0  # of a detection's numbers, as a standard deviation in pixels
_MISSED_SHARE = 0.02
_LIFELIKE_JITTER = 0.02  # likewise, in heights
_LOSES_SHARE = 0.015  # of frames in which a lifelike detector loses someone in plain view
_FINDS_SHARE = 0.12  # and in which it finds them again
_DOUBLED_SHARE = 0.04
_FALSE_SHARE = 0.03  # of frames
_ENCODING = {"preset": "ultrafast", "crf": "18", "threads": "1"}  # one thread is reproducible


class Footage(Protocol):
    """What a scene's folder is written from: a `Scene`, or the demo's shop."""

    @property
    def seed(self) -> int: ...
    @property
    def origin(self) -> str: ...
    @property
    def has_faulty_detections(self) -> bool: ...
    @property
    def cameras(self) -> list[str]: ...
    @property
    def ids(self) -> dict[str, int]: ...
    @property
    def frames(self) -> int: ...
    def shots(self, camera: str) -> Iterator[Shot]: ...


@dataclass(frozen=True, kw_only=True)
class Scene:
    """A plan, and what else decides the files that are made of it."""

    passes: Sequence[Pass]
    seed: int
    origin: str  # what the people are, for whoever reads the folder
    has_faulty_detections: bool = False

    @property
    def cameras(self) -> list[str]:
        return sorted({own.camera for own in self.passes}, key=lambda name: (len(name), name))

    @property
    def ids(self) -> dict[str, int]:
        """People are numbered from 1 as they arrive."""
        people = dict.fromkeys(own.person for own in self.passes)
        return {person: number for number, person in enumerate(people, 1)}

    @property
    def seconds(self) -> float:
        return max(own.end for own in self.passes) + _EMPTY_END_S

    @property
    def frames(self) -> int:
        return math.ceil(self.seconds * FRAMES_PER_S)

    def shots(self, camera: str) -> Iterator[Shot]:
        passes = [own for own in self.passes if own.camera == camera]
        frames = with_progress(range(self.frames), f"Frames of {camera}")
        return film(passes, frames, seeded_rng(self.seed, "film", camera))


def check_free(folder: Path) -> None:
    """An earlier scene's gallery and results would pass for this one's."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FedPromptError(f"{folder} is in the way. Remove it, or choose another --out.")
    check_writable(folder)


def write_scene(scene: Footage, folder: Path, bundle: Path) -> None:
    """The files appear only once all are made, and the config file last."""
    check_free(folder)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
            partial = Path(name)
            for camera in scene.cameras:
                _write_camera(scene, camera, partial)
            if isinstance(scene, Scene):
                (partial / "passes.csv").write_bytes(_passes_table(scene))
            bundle_from_folder = os.path.relpath(bundle.resolve(), folder.resolve())
            (partial / CONFIG).write_text(_config(scene, bundle_from_folder), "utf-8")
            for path in sorted(partial.iterdir(), key=lambda path: path.name == CONFIG):
                path.replace(folder / path.name)


def _write_camera(scene: Footage, camera: str, folder: Path) -> None:
    rng = seeded_rng(scene.seed, "detections", camera)
    ids = scene.ids
    lost: set[str] = set()
    with (
        av.open(f"file:{folder / camera}.mp4", "w") as video,
        (folder / f"{camera}{TRUTH_SUFFIX}").open("w") as truth,
        (folder / f"{camera}.det.txt").open("w") as detections,
    ):
        stream = video.add_stream("h264", FRAMES_PER_S, _ENCODING)
        stream.codec_context.width = WIDTH
        stream.codec_context.height = HEIGHT
        for frame, shot in enumerate(scene.shots(camera), 1):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(shot.picture), "rgb24")))
            truth.writelines(_row(frame, ids[person], box, 1) for person, box in shot.boxes.items())
            found = _faulty(shot, lost, rng) if scene.has_faulty_detections else _clean(shot, rng)
            detections.writelines(_row(frame, -1, box, score) for box, score in found)
        video.mux(stream.encode())


def _clean(shot: Shot, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, float]]:
    """Boxes and scores, as a nearly perfect detector gives them."""
    for box in shot.boxes.values():
        if rng.random() >= _MISSED_SHARE:
            yield rng.normal(box, _JITTER), rng.uniform(0.7, 1)


def _faulty(
    shot: Shot, lost: set[str], rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, float]]:
    """The same from a real one. It misses people for several frames, so `lost` is kept up."""
    for person, box in shot.boxes.items():
        hidden = shot.hidden[person]
        if rng.random() < (_FINDS_SHARE if person in lost else _LOSES_SHARE + hidden**2):
            lost ^= {person}
        if person not in lost:
            found = rng.normal(box, _LIFELIKE_JITTER * box.height)
            yield found, rng.uniform(0.55, 1) * (1 - hidden)
            if rng.random() < _DOUBLED_SHARE:  # of the upper body, and a little to one side
                yield found * (1, 1, 1, 0.6) + (box.width / 4, 0, 0, 0), rng.uniform(0.3, 0.8)
    if rng.random() < _FALSE_SHARE:
        yield (
            rng.uniform((0, 0, 40, 80), (WIDTH - 60, HEIGHT - 120, 60, 120)),
            rng.uniform(0.3, 0.7),
        )


def _row(frame: int, id_: int, box: Iterable[float], score: float) -> str:
    left, top, width, height = box
    place = f"{left + 1:.1f},{top + 1:.1f},{width:.1f},{height:.1f}"
    return f"{frame},{id_},{place},{score:.2f},-1,-1,-1\n"


def _passes_table(scene: Scene) -> bytes:
    ids = scene.ids
    rows = [
        (ids[own.person], own.person, own.camera, round(own.start, 2), round(own.end, 2))
        for own in scene.passes
    ]
    return as_csv([("id", "label", "camera", "start_s", "end_s"), *rows])


def _config(scene: Footage, bundle: str) -> str:
    quoted_bundle = json.dumps(bundle.replace("${", "$${"), ensure_ascii=False)
    lines = [
        f"{HEADING} {scene.origin}, with seed {scene.seed}.",
        f"bundle = {quoted_bundle}",
        'id = "scene"',
        f'state = "{STATE}"  # remove this folder before another run, or its people are known',
        f'events = "{EVENTS}"',
        'retention = "36500d"  # so that nobody expires for being filmed long ago',
    ]
    for camera in scene.cameras:
        lines += [
            f"\n[cameras.{camera}]",
            f'source = "{camera}.mp4"',
            f"start = {_START}",
            f'detections = "{camera}.det.txt"',
            f'mot-out = "{camera}{RESULT_SUFFIX}"',
        ]
    return "\n".join(lines) + "\n"

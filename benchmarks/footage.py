"""Score the ids that `edge_runtime run` gives on real video, with default settings.

A scene is a folder of videos camN.mp4 that start together, and of any truth camN.gt.txt: MOT rows
whose ids hold across its cameras. Settled ids are those of `--mot-out`. Live ids are those that
each frame showed as it went by, so a box counts as wrong until its person is known.
"""

import argparse
import itertools
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from benchmarks import identity
from fedprompt.core.tables import aligned
from fedprompt.diagnostics.scenes.mot_files import read_boxes, read_truth
from fedprompt.diagnostics.scenes.scores import score_site
from fedprompt.edge_runtime import Embedder
from fedprompt.geometry.layout import Layout

AS_FILMED = "as-filmed"
VARIANTS = (AS_FILMED, "swapped", "mirrored", "half-rate", "alone")
MARKET = "Market-1501-v15.09.15"
REPORT = "report.json"

_DAY = "2025-01-01"
_REPOSITORY = Path(__file__).resolve().parents[1]
_ENCODING = {"preset": "ultrafast", "crf": "14", "threads": "1"}


@dataclass(frozen=True)
class Camera:
    """One view's files."""

    video: Path
    truth: Path | None
    detections: Path | None  # in place of the detector's
    layout: Layout | None = None
    every_frame: bool = False


@dataclass(frozen=True, kw_only=True)
class Result:
    """A row of the table. What a scene cannot tell is None."""

    settled: float | None = None
    live: float | None = None
    true_people: int | None = None
    reported: int | None = None
    ids: int
    revisions_each: float | None = None
    cpu_s: float | None = None
    baseline_cpu_s: float | None = None
    written_mb: float | None = None
    baseline_written_mb: float | None = None


_COLUMNS = {
    "settled": ("IDF1 settled", ".1f"),
    "live": ("IDF1 live", ".1f"),
    "true_people": ("true people", "d"),
    "reported": ("in the report", "d"),
    "ids": ("ids", "d"),
    "revisions_each": ("revisions an identification", ".2f"),
    "cpu_s": ("CPU s", ".1f"),
    "baseline_cpu_s": ("the baseline's", ".1f"),
    "written_mb": ("MB written", ".0f"),
    "baseline_written_mb": ("the baseline's", ".0f"),
}


def bare_export(folder: Path, checkout: Path = _REPOSITORY) -> Path:
    bundle = folder.resolve() / "bundle"
    command = [sys.executable, "-m", "fedprompt.cli.main", "export", "--out", bundle]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    subprocess.run(command, cwd=checkout, env=environment, stdout=sys.stderr, check=True)
    return bundle


def cameras_of(scene: Path, detections: Path | None = None) -> list[Camera]:
    cameras = []
    for video in sorted(scene.resolve().glob("cam*.mp4")):
        truth = video.with_suffix(".gt.txt")
        given = detections and detections.resolve() / scene.name / f"{video.stem}.det"
        if given and not given.read_text():  # `run` would refuse it, so the detector looks again
            given = None
        cameras.append(Camera(video, truth if truth.exists() else None, given))
    if not cameras:
        sys.exit(f"{scene} holds no cam1.mp4. Check the path.")
    return cameras


def named(cameras: Sequence[Camera]) -> dict[str, Camera]:
    return {f"cam{number}": camera for number, camera in enumerate(cameras, 1)}


def measure(
    bundle: Path,
    cameras: Sequence[Camera],
    folder: Path,
    *,
    annotates: bool = False,
    flags: Sequence[str] = (),
) -> Result:
    """Run a new device on these cameras, in a folder that is to hold all that it writes."""
    by_name = named(cameras)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "device.toml").write_text(config_of(bundle, by_name, annotates))
    before = _childrens_cost()
    _edge_runtime(folder, "run", "--config", "device.toml", *flags)
    cpu_s, written_mb = _childrens_cost() - before

    report = _edge_runtime(folder, "report", "--state", "state", "--since", _DAY, "--json")
    (folder / REPORT).write_text(report)
    lines = (folder / "events.jsonl").read_text().splitlines()
    events = Counter(json.loads(line)["event"] for line in lines)
    settled = {name: read_boxes(folder / f"{name}.mot.txt") for name in by_name}
    ids = {id_ for frames in settled.values() for boxes in frames.values() for id_ in boxes}
    result = Result(
        reported=json.loads(report)["people"],
        ids=sum(id_ >= 0 for id_ in ids),
        revisions_each=events["revised"] / max(events["identified"], 1),
        cpu_s=cpu_s,
        written_mb=written_mb,
    )
    truths = {name: read_truth(own.truth) for name, own in by_name.items() if own.truth}
    if not truths:
        return result
    shown = {name: read_boxes(folder / f"{name}.shown.txt") for name in by_name}
    at_end, live = (
        score_site({name: (truth, found[name]) for name, truth in truths.items()}).overall
        for found in (settled, shown)
    )
    return replace(result, settled=at_end.idf1, live=live.idf1, true_people=at_end.true_people)


def cost_of(checkout: Path, bundle: Path, cameras: Sequence[Camera], folder: Path) -> np.ndarray:
    """Run another version of the project on the same cameras, with its own defaults."""
    folder.mkdir()
    (folder / "device.toml").write_text(config_of(bundle, named(cameras), annotates=False))
    before = _childrens_cost()
    arguments = "run", "--config", "device.toml"
    _edge_runtime(folder, *arguments, program="fedprompt.cli.edge", checkout=checkout.resolve())
    return _childrens_cost() - before


def measure_market(bundle: Path, root: Path) -> Result:
    """Its test people at their real times, as tracks. There is no video, and IDF1 is of tracks."""
    passes = identity.market_passes(root)
    embedder = Embedder(bundle)
    tracks = list(zip(passes, identity.embedded(embedder, passes), strict=True))
    at_first, settled, ids = identity.scores(embedder, tracks)
    people = len({own.person for own in passes})
    return Result(settled=float(settled), live=float(at_first), true_people=people, ids=int(ids))


def config_of(bundle: Path, cameras: dict[str, Camera], annotates: bool = False) -> str:
    lines = [
        f"bundle = {json.dumps(str(bundle.resolve()))}",
        'state = "state"',
        'events = "events.jsonl"',
        'retention = "36500d"',
    ]
    for name, camera in cameras.items():
        lines += [
            f"[cameras.{name}]",
            f"source = {json.dumps(str(camera.video))}",
            f"start = {_DAY}T12:00:00",
            f'mot-out = "{name}.mot.txt"',
        ]
        if camera.detections:
            lines.append(f"detections = {json.dumps(str(camera.detections))}")
        if camera.every_frame:
            lines.append("every-frame = true")
        if annotates:
            lines.append(f'video-out = "{name}.annotated.mp4"')
        for kind, shapes in camera.layout or ():
            lines += [f'{kind}."{own}" = {json.dumps(points)}' for own, points in shapes.items()]
    return "\n".join(lines) + "\n"


def _edge_runtime(
    folder: Path,
    *arguments: str,
    program: str = "benchmarks.ids_as_shown",
    checkout: Path = _REPOSITORY,
) -> str:
    command = [sys.executable, "-m", program, *arguments]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    (folder / f"{arguments[0]}.log").write_text(done.stderr)
    if done.returncode:
        sys.exit(f"edge_runtime {arguments[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def _childrens_cost() -> np.ndarray:
    """Give their CPU seconds so far, and the megabytes that they sent to a disk, on Linux."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([usage.ru_utime + usage.ru_stime, usage.ru_oublock * 512 / 1e6])


def variants_of(
    cameras: list[Camera], variant: str, scratch: Path
) -> Iterator[tuple[str, list[Camera]]]:
    """Each with its name. There are none where the variant would change nothing."""
    if variant == AS_FILMED:
        yield variant, cameras
    elif variant == "mirrored":
        yield variant, [_refilmed(camera, scratch, mirrors=True) for camera in cameras]
    elif variant == "half-rate":
        yield variant, [_refilmed(camera, scratch, every=2) for camera in cameras]
    elif variant == "swapped" and len(cameras) > 1:
        yield variant, cameras[::-1]
    elif variant == "alone" and len(cameras) > 1:
        yield from ((f"{camera.video.stem}-alone", [camera]) for camera in cameras)


def _refilmed(camera: Camera, folder: Path, *, mirrors: bool = False, every: int = 1) -> Camera:
    """Its video encoded again, with its truth and detections changed to match."""
    video = folder / camera.video.name
    with av.open(str(camera.video)) as old, av.open(str(video), "w") as new:
        source = old.streams.video[0]
        stream = new.add_stream("h264", Fraction(source.average_rate) / every, _ENCODING)
        stream.codec_context.width = width = source.codec_context.width
        stream.codec_context.height = source.codec_context.height
        for picture in itertools.islice(old.decode(source), 0, None, every):
            pixels = picture.to_ndarray(format="rgb24")
            pixels = np.ascontiguousarray(pixels[:, ::-1] if mirrors else pixels)
            new.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        new.mux(stream.encode())

    def changed(path: Path) -> Path:
        rows = np.loadtxt(path, delimiter=",", ndmin=2)
        rows = rows[(rows[:, 0] - 1) % every == 0]
        rows[:, 0] = (rows[:, 0] - 1) // every + 1
        if mirrors:
            rows[:, 2] = width + 2 - rows[:, 2] - rows[:, 4]  # pixels count from 1
        np.savetxt(folder / path.name, rows, "%g", ",")
        return folder / path.name

    truth, detections = (path and changed(path) for path in (camera.truth, camera.detections))
    return Camera(video, truth, detections)


def _results(given: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, str, Result]]:
    bundle = given.bundle or bare_export(scratch)
    old_bundle = given.baseline_bundle
    if given.baseline and not old_bundle:
        old_bundle = bare_export(Path(tempfile.mkdtemp(dir=scratch)), given.baseline)
    every_scene = sorted(video.parent.name for video in given.footage.glob("*/cam1.mp4"))
    flags = ["--detector", str(given.detector.resolve())] if given.detector else []
    flags += ["--prompts", str(given.prompts.resolve())] if given.prompts else []
    for scene, variant in itertools.product(given.scenes or every_scene, given.variants):
        filmed = cameras_of(given.footage / scene, given.detections)
        for name, cameras in variants_of(filmed, variant, scratch):
            folder = (given.keep or scratch) / scene / name
            shutil.rmtree(folder, ignore_errors=True)  # or the device would know its people
            own = [replace(camera, every_frame=given.every_frame) for camera in cameras]
            result = measure(bundle, own, folder, annotates=given.annotate, flags=flags)
            if given.baseline:
                old_folder = folder / "baseline"
                cpu_s, written_mb = cost_of(given.baseline, old_bundle, cameras, old_folder)
                result = replace(result, baseline_cpu_s=cpu_s, baseline_written_mb=written_mb)
            yield scene, name, result
    market = given.footage.resolve().with_name(MARKET)
    if market.is_dir() and not (given.scenes or given.prompts):
        yield MARKET, "tracks", measure_market(bundle, market)


def _cells(result: Result) -> list[str]:
    values = [(getattr(result, key), form) for key, (_, form) in _COLUMNS.items()]
    return ["-" if value is None else format(value, form) for value, form in values]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.footage", description=__doc__)
    add = parser.add_argument
    add("footage", type=Path, help=f"a folder of scenes. {MARKET} beside it gives one more row.")
    add("scenes", nargs="*", help="only these")
    add("--bundle", type=Path, help="default: a bare export, made afresh")
    add("--prompts", type=Path, help="tuned ones, to serve in each scene")
    add("--variants", nargs="+", choices=VARIANTS, default=[AS_FILMED])
    add("--detector", type=Path, help="in place of the default one")
    add("--detections", type=Path, help="SCENE/camN.det, as benchmarks.detectors --save writes")
    add("--baseline", type=Path, help="a checkout of another version, whose cost is added")
    add("--baseline-bundle", type=Path, help="default: a bare export by that version")
    add("--every-frame", action="store_true", help="detect in all of every frame")
    add("--keep", type=Path, help="keep what each run wrote in SCENE/VARIANT, which is replaced")
    add("--annotate", action="store_true", help="also keep annotated videos, which takes CPU time")
    given = parser.parse_args()
    if given.annotate and not given.keep:
        parser.error("--annotate needs a folder. Give it with --keep.")
    table = [["scene", "variant", *(title for title, _ in _COLUMNS.values())]]
    with tempfile.TemporaryDirectory() as scratch:
        for scene, variant, result in _results(given, Path(scratch)):
            table.append([scene, variant, *_cells(result)])
            print(*table[-1], file=sys.stderr, flush=True)
    print(aligned(table))


if __name__ == "__main__":
    main()

"""The demo's two courses: two filmed days with a night of learning between, or a user's videos."""

import itertools
import logging
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fedprompt import __version__
from fedprompt.broker.monitoring.snapshot import read_snapshot
from fedprompt.broker.storage.archive import ROUNDS
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import atomic_file, exclusive_folder, sha256_of, write_atomically, writing
from fedprompt.core.machine import usable_cores
from fedprompt.demo.pictures import Replay
from fedprompt.demo.processes import Processes
from fedprompt.demo.shop.day import Day
from fedprompt.demo.shop.room import layout_of
from fedprompt.demo.site import Cameras, Site, console_port, events_of, open_site
from fedprompt.diagnostics.scenes.filming import FRAMES_PER_S
from fedprompt.diagnostics.scenes.folder import CONFIG, EVENTS, HEADING, STATE, Footage, write_scene
from fedprompt.diagnostics.scenes.mot_files import RESULT_SUFFIX, read_cameras
from fedprompt.diagnostics.scenes.scores import Scores, score_site
from fedprompt.edge_runtime.video.config import CameraFlags
from fedprompt.edge_runtime.video.detectors import default as detectors
from fedprompt.edge_runtime.video.sources.opening import check_source
from fedprompt.formats.bundle import GRAPH, Bundle
from fedprompt.formats.prompts import LATEST

log = logging.getLogger(__name__)

_SHOPPERS = 22  # a day; a device needs 16 people to tune on
_STREAMS_S = 120.0  # for which they are watched, if nobody is there to stop them
_DEVICES = ("front", "back")
_OWN_DEVICE = "yours"
_DEFAULT_MARK = ".default-bundle"  # names the bundle, and the version that exported it
_SCORED_AT_ONCE = 3  # rounds, each in a process
_FILM_S = 60.0
_DRAWN = "The shop and its people are SYNTHETIC, and boxes are given. Ids and counts are computed."
_PASTED = "The video is SYNTHETIC, of pasted crops, and boxes are given. Ids are computed."
_OWN = "Files play as if they had all begun at the same moment."


@dataclass(frozen=True, kw_only=True)
class Options:
    """What both courses take."""

    out: Path
    backbone: str | None = None
    port: int | None = None
    stays: bool = False  # once it has shown its result, until it is interrupted


@dataclass(frozen=True, kw_only=True)
class DemoResult:
    """The scores of both days' ids, and the paths of what the demo wrote."""

    synthetic: bool  # whether the people are drawn; the videos always are composed
    site: Scores  # on the first day
    rounds: int
    ids: list[Scores]  # on the second day: untuned, and then after each round
    served_round: int  # the last that passed a device's check
    bytes_per_round: int
    model_bytes: int
    model_unchanged: bool
    bundle: str
    prompts: str
    video: str
    events: str
    picture: str
    config: str  # runs the second day again


@dataclass(frozen=True, kw_only=True)
class OwnResult:
    """How many people were in a user's videos, and the paths of what the demo wrote."""

    people: int
    bundle: str
    events: str


def shop_days() -> list[Day]:
    return [Day(number, _SHOPPERS) for number in (1, 2)]


def run_days(
    days: Sequence[Footage],
    options: Options,
    show: Callable[[DemoResult], None],
    *,
    rounds: int,
    steps: int,
) -> None:
    """Play the first day on a site, let its devices learn, and score that on the second day."""
    out, port = options.out, console_port(options.port)
    is_drawn = isinstance(days[0], Day)
    with _workplace(out) as scratch:
        first, second, fleet = scratch / "day1", scratch / "day2", scratch / "aggregator"
        log.info("Step 1 of 4: prepare the model, and film a day of %s", days[0].origin)
        with _exporting(options):
            write_scene(days[0], first, scratch / "bundle")  # a path that will be right in `out`
        bundle = Bundle.open(out / "bundle")
        with open_site(bundle.folder, scratch, out / "logs", port) as site:
            seconds = days[0].frames / FRAMES_PER_S
            log.info("Step 2 of 4: play its %.0f s on a site of two devices", seconds)
            tuning = ["--mqtt", site.broker, "--steps", steps, "--set", "share=1", "--stay"]
            with site.devices(_cameras_of(days[0], first), *tuning) as devices:
                _invite(site, devices, len(days[0].cameras), _DRAWN if is_drawn else _PASTED)
                write_scene(days[1], second, scratch / "bundle")
                site.await_end(devices)
                log.info("Step 3 of 4: the devices learn from that day, with no labels")
                site.learn(devices, rounds, fleet)
                log.info("Step 4 of 4: give ids on another day, without and with what they learnt")
                ids, last_run = _score_rounds(site, second, fleet, rounds)
                serving = [own.serves for own in read_snapshot(fleet).devices]
            events = b"".join((scratch / events_of(name)).read_bytes() for name in _DEVICES)
            write_atomically(first / EVENTS, events)
            _keep_scene(first, out / "day1")
            _keep_scene(last_run, out / "day2")
            _keep_pictures(Replay(first), scratch, out)
            write_atomically(out / LATEST, (fleet / LATEST).read_bytes(), is_public=True)
            graph = bundle.manifest.files[GRAPH]
            result = DemoResult(
                synthetic=is_drawn,
                site=_score(first),
                rounds=rounds,
                ids=ids,
                served_round=max((own for own in serving if isinstance(own, int)), default=0),
                bytes_per_round=read_snapshot(fleet).bytes_received // rounds,
                model_bytes=graph.size,
                model_unchanged=sha256_of(bundle.folder / GRAPH) == graph.sha256,
                bundle=str(bundle.folder),
                prompts=str(out / LATEST),
                video=str(out / "ids.mp4"),
                events=str(out / "day2" / EVENTS),
                picture=str(out / "ids.png"),
                config=str(out / "day2" / CONFIG),
            )
            show(result)
            if options.stays:
                log.info("The days go on playing at %s. Ctrl-C stops the demo.", site.url)
                for day, folder in itertools.cycle([(days[1], second), (days[0], first)]):
                    with site.devices(_cameras_of(day, folder)) as devices:
                        while devices.are_running:
                            site.pause(devices)


def run_own(sources: Sequence[str], options: Options, show: Callable[[OwnResult], None]) -> None:
    """Play a user's files or streams on a site of one device, with the default detector."""
    out, port = options.out, console_port(options.port)
    cameras: dict[str, dict[str, object]] = {}
    for name, camera in CameraFlags.checked({"source": list(sources)}).cameras({}).items():
        check_source(origin := camera.origin(name))
        cameras[name] = {
            "source": camera.source if origin.is_live else Path(origin.place).absolute()
        }
    has_streams = any(isinstance(own["source"], str) for own in cameras.values())
    with _workplace(out) as scratch:
        log.info("Step 1 of 2: prepare the model and the detector")
        with _exporting(options):
            detectors.fetch(detectors.DEFAULT)
        log.info("Step 2 of 2: play your video on a site")
        (out / EVENTS).unlink(missing_ok=True)  # or an earlier demo's would be added to
        with (
            open_site(out / "bundle", scratch, out / "logs", port) as site,
            site.devices({_OWN_DEVICE: cameras}, "--events", out / EVENTS, "--stay") as devices,
        ):
            _invite(site, devices, len(cameras), _OWN)
            if not (has_streams and options.stays):
                site.await_end(devices, _STREAMS_S if has_streams else math.inf)
                while not (report := site.get("report")):
                    site.pause(devices)
                paths = {"bundle": str(out / "bundle"), "events": str(out / EVENTS)}
                show(OwnResult(people=report["people"], **paths))
            if options.stays:
                log.info("The console stays at %s. Ctrl-C stops the demo.", site.url)
                while True:
                    site.pause(devices)


@contextmanager
def _workplace(out: Path) -> Iterator[Path]:
    """Take the output folder, and give one for all that is not kept, such as the galleries."""
    with (
        exclusive_folder(out, is_public=True),
        tempfile.TemporaryDirectory(prefix="fedprompt-demo-") as name,
    ):
        yield Path(name)


@contextmanager
def _exporting(options: Options) -> Iterator[None]:
    """Export the bundle while the block runs, unless an earlier demo has left the same one."""
    bundle, mark = options.out / "bundle", options.out / _DEFAULT_MARK
    is_there = False
    with suppress(OSError, FedPromptError):
        is_there = not options.backbone and mark.read_text() == _stamp(bundle)
    with Processes(options.out / "logs") as processes:
        if is_there:
            log.info("Using the bundle in %s", bundle)
        else:
            backbone = ["--backbone", options.backbone] if options.backbone else []
            export = ["export", "--out", bundle, "--precision", "int8", *backbone]
            processes.start("export", "fedprompt", export)
        yield
        processes.wait()
    if not options.backbone:
        write_atomically(mark, _stamp(bundle).encode())


def _stamp(bundle: Path) -> str:
    files = Bundle.open(bundle).manifest.files
    return " ".join([__version__, *(sha256_of(bundle / name) for name in files)])


def _cameras_of(day: Footage, folder: Path) -> dict[str, Cameras]:
    """Share the cameras among the devices: the first and last to one, and the rest to the other."""
    tables = {
        name: {
            "source": folder / f"{name}.mp4",
            "detections": folder / f"{name}.det.txt",
            "mot-out": folder / f"{name}{RESULT_SUFFIX}",
            **(layout_of(name) if isinstance(day, Day) else {}),
        }
        for name in day.cameras
    }
    ends = day.cameras[::3]
    shares = ends, [name for name in tables if name not in ends]
    return {
        device: {name: tables[name] for name in names}
        for device, names in zip(_DEVICES, shares, strict=True)
    }


def _invite(site: Site, devices: Processes, cameras: int, note: str) -> None:
    site.await_cameras(devices, cameras)
    log.info("\n\n    Open the console: %s\n    %s\n", site.url, note)


def _score_rounds(site: Site, day: Path, fleet: Path, rounds: int) -> tuple[list[Scores], Path]:
    """Run a new device on the day, untuned and with each round. Also give the last one's folder."""
    folders = [day.with_name(f"{day.name}-round{number}") for number in range(rounds + 1)]
    for first in range(0, len(folders), _SCORED_AT_ONCE):
        batch = folders[first : first + _SCORED_AT_ONCE]
        shared = ["run", "--bundle", site.bundle, "--threads", max(1, usable_cores() // len(batch))]
        with Processes(site.logs, is_quiet=True) as processes:
            for number, folder in enumerate(batch, first):
                shutil.copytree(day, folder)  # a run writes its results beside the videos
                prompts = ["--prompts", fleet / ROUNDS / f"{number}.safetensors"] if number else []
                own = ["--config", folder / CONFIG, *prompts]
                processes.start(folder.name, "edge_runtime", [*shared, *own])
            processes.wait()
    return [_score(folder) for folder in folders], folders[-1]


def _score(folder: Path) -> Scores:
    return score_site(read_cameras([folder])).overall


def _keep_scene(source: Path, target: Path) -> None:
    with writing(target):
        if (target / CONFIG).is_file() and (target / CONFIG).read_text("utf-8").startswith(HEADING):
            shutil.rmtree(target)  # an earlier demo's, which may have had other cameras
        shutil.copytree(source, target, ignore=shutil.ignore_patterns(STATE), dirs_exist_ok=True)


def _keep_pictures(replay: Replay, scratch: Path, out: Path) -> None:
    replay.write_video(scratch / "ids.mp4", _FILM_S)
    write_atomically(out / "ids.mp4", (scratch / "ids.mp4").read_bytes())
    with atomic_file(out / "ids.png") as stream:
        replay.busiest_moment().save(stream, "PNG")

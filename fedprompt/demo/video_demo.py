"""Videos in, ids out: a device learns from one synthetic day, and is scored on another."""

import logging
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedprompt.broker.storage.archive import ROUNDS
from fedprompt.broker.transport.embedded import embedded_broker, free_port
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import atomic_file, exclusive_folder, write_atomically, writing
from fedprompt.core.machine import usable_cores
from fedprompt.data.crops import Dataset
from fedprompt.data.splits import all_against_all
from fedprompt.demo.crop_demo import DemoResult, compare, export_arguments
from fedprompt.demo.processes import Processes
from fedprompt.demo.score_picture import draw_scores
from fedprompt.demo.traffic import bytes_sent
from fedprompt.diagnostics.scenes.folder import CONFIG, EVENTS, STATE, Scene, write_scene
from fedprompt.diagnostics.scenes.mot_files import read_cameras
from fedprompt.diagnostics.scenes.replay import Replay
from fedprompt.diagnostics.scenes.scores import Scores, score_site
from fedprompt.diagnostics.scenes.shop import CAMERAS, shop_day
from fedprompt.edge_runtime import Device, Embedder, Gallery
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import LATEST, Prompts
from fedprompt.identity.limits import GALLERY
from fedprompt.protocol.mqtt.topics import Topics

log = logging.getLogger(__name__)

_SCORED_AT_ONCE = 3  # rounds, each in a process
_ANNOTATED_S = 90.0
_POLL_S = 0.2


@dataclass(frozen=True, kw_only=True)
class VideoDemoResult(DemoResult):
    """Beside the scores of crops, those of the ids on the second day."""

    ids: list[Scores]  # untuned, and then after each round
    served_round: int  # the last that passed the device's check
    video: str
    events: str
    plot: str
    config: str  # runs the second day again


def run_video_demo(
    *,
    out: Path,
    backbone: str | None,
    rounds: int,
    steps: int,
    people: tuple[int, int] = (80, 50),  # on each day
    seed: int = 0,
) -> VideoDemoResult:
    logs = out / "logs"
    with exclusive_folder(out), tempfile.TemporaryDirectory(prefix="fedprompt-demo-") as name:
        scratch = Path(name)
        log.info("Step 1 of 5: export the bundle, and film two days in a SYNTHETIC shop")
        with Processes(logs) as processes:
            arguments = [*export_arguments(out, backbone), "--precision", "int8"]
            processes.start("export", "fedprompt", arguments)
            _film(scratch, 1, people[0], seed, processes)
            second_day = _film(scratch, 2, people[1], seed, processes)
            processes.wait()
        bundle = Bundle.open(out / "bundle")

        log.info("Step 2 of 5: give ids on both days, untuned. Boxes come from files")
        watched = [copy_of_day_2(scratch, number) for number in range(rounds + 1)]
        watch(bundle, [(scratch / "day1", None), (watched[0], None)], logs)
        ids = [score_ids(watched[0], 0)]

        log.info("Step 3 of 5: %d rounds of %d steps on day 1, with no labels", rounds, steps)
        aggregator = scratch / "aggregator"
        sent, served_round = learn(
            bundle, scratch / "day1" / STATE, aggregator, logs, rounds, steps
        )
        prompts = Prompts.load(aggregator / LATEST, bundle)
        write_atomically(out / LATEST, prompts.content)

        log.info("Step 4 of 5: give ids on day 2 with each round's prompts, in a new gallery")
        for first in range(1, rounds + 1, _SCORED_AT_ONCE):
            numbers = range(first, rounds + 1)[:_SCORED_AT_ONCE]
            runs = [(watched[n], aggregator / ROUNDS / f"{n}.safetensors") for n in numbers]
            watch(bundle, runs, logs)
            ids += [score_ids(watched[n], n) for n in numbers]

        log.info("Step 5 of 5: write the video and the pictures")
        for source, day in ((scratch / "day1", "day1"), (watched[-1], "day2")):
            with writing(out / day):
                without_state = shutil.ignore_patterns(STATE)
                shutil.copytree(source, out / day, ignore=without_state, dirs_exist_ok=True)
        replay = _show(second_day, watched[-1], ids, out)
        trials = all_against_all(replay.crops(scratch / "crops"))
        crops = Dataset(root=scratch, layout="video", train=[], trials=trials)
        result = compare(bundle, prompts, {"day 2": crops}, out, sent // rounds, synthetic=True)
    return VideoDemoResult(
        **vars(result),
        ids=ids,
        served_round=served_round,
        video=str(out / "ids.mp4"),
        events=str(out / "day2" / EVENTS),
        plot=str(out / "ids.png"),
        config=str(out / "day2" / CONFIG),
    )


def _film(scratch: Path, day: int, people: int, seed: int, export: Processes) -> Scene:
    scene = shop_day(scratch / f"people{day}", day=day, people=people, seed=seed)
    export.check()  # so that a wrong --backbone is told without more delay
    write_scene(scene, scratch / f"day{day}", scratch / "bundle")  # as they will lie in the output
    log.info("Day %d: %d people pass in %.0f s", day, people, scene.seconds)
    return scene


def copy_of_day_2(scratch: Path, number: int) -> Path:
    """A run writes its gallery and its results beside the videos, which are linked."""
    return shutil.copytree(scratch / "day2", scratch / f"day2-round{number}", copy_function=_link)


def _link(source: str, target: str) -> None:
    try:
        Path(target).hardlink_to(source)
    except OSError:  # not every file system can
        shutil.copy(source, target)


def watch(bundle: Bundle, runs: Sequence[tuple[Path, Path | None]], logs: Path) -> None:
    """Run a device on each scene's folder, with those prompts, all at once."""
    shared = ["--bundle", bundle.folder, "--threads", max(1, usable_cores() // len(runs))]
    with Processes(logs) as processes:
        for folder, prompts in runs:
            own = ["--config", folder / CONFIG, *(["--prompts", prompts] if prompts else [])]
            processes.start(folder.name, "edge_runtime", ["run", *shared, *own])
        processes.wait()


def score_ids(folder: Path, number: int) -> Scores:
    scores = score_site(read_cameras([folder])).overall
    log.info("Day 2 with round %d: IDF1 %.1f", number, scores.idf1)
    return scores


def learn(
    bundle: Bundle, state: Path, aggregator: Path, logs: Path, rounds: int, steps: int
) -> tuple[int, int]:
    """Return the bytes that the device sent, and the round that it serves at the end.

    It joins only now, or the rounds would be over before most people had come.
    """
    embedder = Embedder(bundle)
    gallery = Gallery(embedder, state / GALLERY)  # it is not searched again, so needs no upkeep
    with (
        embedded_broker(free_port()) as address,
        bytes_sent(address, Topics()) as sent,
        Processes(logs) as processes,
    ):
        device = Device(
            embedder,
            mqtt=str(address),
            id="shop",
            state=state,
            data=gallery,
            tuning={"steps": steps},
        )
        if not device.can_tune:
            raise FedPromptError(
                f"{bundle.description} told too few people apart to learn from them. "
                "Leave out --backbone, or give one that was trained for ReID."
            )
        run = ["--rounds", rounds, "--keep-rounds", rounds + 1, "--state", aggregator]
        serve = ["serve", "--bundle", bundle.folder, "--mqtt", address, *run]
        processes.start("aggregator", "fedprompt", serve)
        with device:
            while not device.wait(_POLL_S):
                processes.check()
        processes.wait()
    return sent.total(), embedder.round or 0


def _show(scene: Scene, folder: Path, ids: Sequence[Scores], out: Path) -> Replay:
    titles = {name: f"{name}: {camera.description} (synthetic)" for name, camera in CAMERAS.items()}
    replay = Replay(scene, folder, titles)
    replay.write_video(folder / "ids.mp4", _ANNOTATED_S)
    write_atomically(out / "ids.mp4", (folder / "ids.mp4").read_bytes())
    with atomic_file(out / "ids.png") as stream:
        draw_scores(replay.one_visit(), ids).save(stream, "PNG")
    return replay

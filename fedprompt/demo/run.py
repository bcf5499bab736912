"""Videos in, ids out: a device learns from one filmed day, and is scored on another."""

import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedprompt.broker.monitoring.snapshot import read_snapshot
from fedprompt.broker.storage.archive import ROUNDS
from fedprompt.broker.transport.embedded import embedded_broker, free_port
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import atomic_file, exclusive_folder, sha256_of, write_atomically, writing
from fedprompt.core.machine import usable_cores
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.crops import Crops, readable
from fedprompt.data.layouts import read_datasets
from fedprompt.demo.pictures import Replay, draw_scores
from fedprompt.demo.processes import Processes
from fedprompt.diagnostics.scenes.folder import CONFIG, EVENTS, STATE, Scene, write_scene
from fedprompt.diagnostics.scenes.mot_files import read_cameras
from fedprompt.diagnostics.scenes.plan import held_out_crops, plan_scene
from fedprompt.diagnostics.scenes.scores import Scores, score_site
from fedprompt.diagnostics.scenes.shop import CAMERAS, shop_day
from fedprompt.edge_runtime import Device, Embedder, Gallery
from fedprompt.formats.bundle import GRAPH, Bundle
from fedprompt.formats.prompts import LATEST, Prompts
from fedprompt.identity.limits import GALLERY

log = logging.getLogger(__name__)

_SCORED_AT_ONCE = 3  # rounds, each in a process
_ANNOTATED_S = 90.0
_ARRIVAL_GAP_S = 2.5
_POLL_S = 0.2


@dataclass(frozen=True, kw_only=True)
class DemoResult:
    """The scores of the second day's ids, and the paths of what the demo wrote."""

    synthetic: bool  # whether the people are drawn; the videos always are composed
    rounds: int
    ids: list[Scores]  # untuned, and then after each round
    served_round: int  # the last that passed the device's check
    bytes_per_round: int
    model_bytes: int
    model_unchanged: bool
    bundle: str
    prompts: str
    video: str
    events: str
    plot: str
    config: str  # runs the second day again


def run_demo(
    *,
    data: Path | None,
    out: Path,
    backbone: str | None,
    rounds: int,
    steps: int,
    people: tuple[int, int] = (80, 50),  # on each day
    seed: int = 0,
) -> DemoResult:
    """Film drawn people, or the crops in `data`, and run the whole job on those videos."""
    logs = out / "logs"
    pasted = pasted_days(data, people, seed) if data else None
    with (
        exclusive_folder(out, is_public=True),
        tempfile.TemporaryDirectory(prefix="fedprompt-demo-") as name,
    ):
        scratch = Path(name)
        place = "of crops pasted into video" if pasted else "in a SYNTHETIC shop"
        log.info("Step 1 of 5: export the bundle, and film two days %s", place)
        with Processes(logs) as processes:
            export = ["export", "--out", out / "bundle", "--precision", "int8"]
            processes.start(
                "export", "fedprompt", export + (["--backbone", backbone] if backbone else [])
            )
            for day, count in enumerate(people, 1):
                if pasted:
                    scene = pasted[day - 1]
                else:
                    scene = shop_day(scratch / f"people{day}", day=day, people=count, seed=seed)
                processes.check()  # so that a wrong --backbone is told without more delay
                # The bundle's path is relative, and will be right in the output.
                write_scene(scene, scratch / f"day{day}", scratch / "bundle")
                log.info("Day %d: %d people pass in %.0f s", day, len(scene.ids), scene.seconds)
            processes.wait()
        bundle = Bundle.open(out / "bundle")

        log.info("Step 2 of 5: give ids on both days, untuned. Boxes come from files")
        watched = [scratch / f"day2-round{number}" for number in range(rounds + 1)]
        for folder in watched:  # a run writes its gallery and its results beside the videos
            shutil.copytree(scratch / "day2", folder)
        watch(bundle, [(scratch / "day1", None), (watched[0], None)], logs)
        ids = [score_ids(watched[0], 0)]

        log.info("Step 3 of 5: %d rounds of %d steps on day 1, with no labels", rounds, steps)
        aggregator = scratch / "aggregator"
        sent, served_round = learn(
            bundle, scratch / "day1" / STATE, aggregator, logs, rounds, steps
        )
        write_atomically(
            out / LATEST, Prompts.load(aggregator / LATEST, bundle).content, is_public=True
        )

        log.info("Step 4 of 5: give ids on day 2 with each round's prompts, in a new gallery")
        for first in range(1, rounds + 1, _SCORED_AT_ONCE):
            numbers = range(first, rounds + 1)[:_SCORED_AT_ONCE]
            runs = [(watched[n], aggregator / ROUNDS / f"{n}.safetensors") for n in numbers]
            watch(bundle, runs, logs)
            ids += [score_ids(watched[n], n) for n in numbers]

        log.info("Step 5 of 5: write the video and the picture")
        for source, target in ((scratch / "day1", out / "day1"), (watched[-1], out / "day2")):
            with writing(target):
                without_state = shutil.ignore_patterns(STATE)
                shutil.copytree(source, target, ignore=without_state, dirs_exist_ok=True)
        _show(scene, watched[-1], ids, out)
    graph = bundle.manifest.files[GRAPH]
    return DemoResult(
        synthetic=not pasted,
        rounds=rounds,
        ids=ids,
        served_round=served_round,
        bytes_per_round=sent // rounds,
        model_bytes=graph.size,
        model_unchanged=sha256_of(bundle.folder / GRAPH) == graph.sha256,
        bundle=str(bundle.folder),
        prompts=str(out / LATEST),
        video=str(out / "ids.mp4"),
        events=str(out / "day2" / EVENTS),
        plot=str(out / "ids.png"),
        config=str(out / "day2" / CONFIG),
    )


def pasted_days(data: Path, people: tuple[int, int], seed: int) -> list[Scene]:
    """Plan a day of a data set's training people, and one of its held-out people.

    Both are seen by the same cameras: those of the data that have most held-out crops.
    """
    dataset, *others = read_datasets(data)
    if others:
        log.info("%s holds several data sets. Using the first, %s", data, dataset.root)
    held_out = held_out_crops(dataset)
    busiest = dict(Counter(crop.camera for crop in held_out).most_common(len(CAMERAS)))

    def day_of(crops: Crops, count: int, part: str) -> Scene:
        crops = [crop for crop in crops if crop.camera in busiest]
        found = sorted({crop.person for crop in crops})
        chosen = set(seeded_rng(seed, "demo", part).permutation(found)[:count])
        crops = readable([crop for crop in crops if crop.person in chosen])
        if len({crop.person for crop in crops}) < 2:
            raise FedPromptError(
                f"{dataset.root} has fewer than 2 {part} people for the demo to film. "
                "Add people, or leave --data out."
            )
        passes = plan_scene(crops, seed=seed, arrival_gap_s=_ARRIVAL_GAP_S, return_share=0)
        return Scene(passes=passes, seed=seed, origin=f"pasted crops ({dataset.layout})")

    second = day_of(held_out, people[1], "held-out")
    return [day_of(dataset.train, people[0], "training"), second]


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
    """Tune on a gallery. Return the bytes that the device sent, and the round that it serves.

    It joins only now, or the rounds would be over before most people had come.
    """
    embedder = Embedder(bundle)
    gallery = Gallery(embedder, state / GALLERY)  # it is not searched again, so needs no upkeep
    with embedded_broker(free_port()) as address, Processes(logs) as processes:
        device = Device(
            embedder,
            mqtt=str(address),
            id="shop",
            state=state,
            data=gallery,
            tuning={"steps": steps, "share": 1},  # the aggregator's rounds are what is scored
        )
        if not device.can_tune:
            raise FedPromptError(
                f"{bundle.description} told too few people apart to learn from them. "
                "Use more people, or a --backbone that was trained for ReID."
            )
        run = ["--rounds", rounds, "--keep-rounds", rounds + 1, "--state", aggregator]
        serve = ["serve", "--bundle", bundle.folder, "--mqtt", address, *run]
        processes.start("aggregator", "fedprompt", serve)
        with device:
            while not device.wait(_POLL_S):
                processes.check()
        processes.wait()
    return read_snapshot(aggregator).bytes_received, embedder.round or 0


def _show(scene: Scene, folder: Path, ids: Sequence[Scores], out: Path) -> None:
    kind = "synthetic" if scene.rooms else "pasted crops"
    titles = {
        name: f"{name}: {CAMERAS[name].description} ({kind})" if scene.rooms else f"{name}: {kind}"
        for name in scene.cameras
    }
    replay = Replay(scene, folder, titles)
    replay.write_video(folder / "ids.mp4", _ANNOTATED_S)
    write_atomically(out / "ids.mp4", (folder / "ids.mp4").read_bytes())
    with atomic_file(out / "ids.png") as stream:
        draw_scores(replay.one_visit(), ids, kind).save(stream, "PNG")

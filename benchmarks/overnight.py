"""What learning without labels gains, through real devices and an aggregator.

    python -m benchmarks.overnight ROW DATA BUNDLE --out DIR [--rounds N] [--test-people N]

DATA holds Market-1501-v15.09.15, viper and cuhk03. Devices learn from training people, with
default settings, and are scored on test people. The galleries are given each pass's crops, with no
video. All work is kept in DIR: the same command resumes it, and a larger --rounds goes further.

site:   one device on Market-1501's cameras 1 to 5, at their real times; its shared part on VIPeR
fleet:  three devices with a third of those people each, together and alone
days:   a day of 80 people, and each round that goes live scored on 20 other days
small:  VIPeR and CUHK03 as two devices of one fleet, on composed days
"""

import argparse
import json
import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks import identity
from benchmarks.remembering import RememberingEmbedder, by_end, identify
from fedprompt.broker.transport.embedded import embedded_broker, free_port
from fedprompt.core.files import write_atomically
from fedprompt.core.seeding import stable_hash
from fedprompt.core.tables import aligned
from fedprompt.data.crops import Crops, Dataset, Trial, by_person
from fedprompt.data.layouts import read_dataset
from fedprompt.demo.processes import Processes
from fedprompt.diagnostics.scenes.plan import Pass, held_out_crops, plan_scene
from fedprompt.edge_runtime import Device, Embedder, Gallery
from fedprompt.edge_runtime.crops.embedding import version_of
from fedprompt.edge_runtime.inference.tasks import score
from fedprompt.edge_runtime.state_folder import SERVING
from fedprompt.formats.prompts import LATEST, Prompts
from fedprompt.identity.limits import GALLERY

MARKET = "Market-1501-v15.09.15"
THIRDS = 3
DAYS = 20
DAY_PEOPLE = 80
DAY_CAMERAS = 3

_NO_DEADLINE_S = 86_400  # so that a busy machine changes no result
_LIVE = "live"  # a folder in a device's state, with all that it has served
_WATCHED = "watched"
_POLL_S = 1.0

Table = list[list[str]]


@dataclass(frozen=True)
class Benchmark:
    """Fleets that learn, and scores that are kept."""

    data: Path
    model: Embedder
    out: Path
    rounds: int
    test_people: int | None = None

    def learn(self, name: str, days: Mapping[str, list[Pass]]) -> Path:
        """Run a fleet with one device for each day. Return its folder."""
        folder = self.out / name
        for device, day in days.items():
            if not (folder / device / _WATCHED).exists():
                shutil.copytree(self._watched(device, day), folder / device, dirs_exist_ok=True)
                (folder / device / _WATCHED).touch()
        latest = folder / "hub" / LATEST
        if not latest.exists() or Prompts.load(latest, None).header.round < self.rounds:
            self._run_rounds(folder, list(days))
        return folder

    def served(self, state: Path) -> Embedder:
        return self.model.trying(state / SERVING)

    def mean_ap(self, model: Embedder, name: str) -> float:
        dataset = _dataset(self.data / name)
        if self.test_people:
            dataset = _with_test_people(dataset, self.test_people)
            name = f"{self.test_people} people of {name}"
        return self.kept(model, f"mAP on {name}", lambda: score(model, dataset)["mAP"])

    def idf1(self, model: Embedder) -> float:
        def replay() -> float:
            passes = identity.market_passes(self.data / MARKET)
            tracks = list(zip(passes, identity.embedded(model, passes), strict=True))
            return float(identity.scores(model, tracks)[1])

        return self.kept(model, "IDF1", replay)

    def kept(self, model: Embedder, figure: str, measure: Callable[[], float]) -> float:
        path, key = self.out / "scores.json", f"{figure}, with {version_of(model)}"
        known = json.loads(path.read_text()) if path.exists() else {}
        if key not in known:
            known[key] = measure()
            write_atomically(path, json.dumps(known, indent=1).encode())
        return known[key]

    def _watched(self, device: str, day: list[Pass]) -> Path:
        """Give the state of a device that has seen its day, which each of its fleets copies."""
        state = self.out / _WATCHED / device
        if not (state / _LIVE).exists():
            shutil.rmtree(state, ignore_errors=True)
            state.mkdir(parents=True)
            began = time.time() - max(one.end for one in day)
            with Gallery(self.model.trying(None), state / GALLERY, retention="365d") as gallery:
                for one in by_end(day):
                    identify(gallery, one, began)
                gallery.settle()
            (state / _LIVE).mkdir()
        return state

    def _run_rounds(self, folder: Path, names: list[str]) -> None:
        """The galleries are not searched again, so they need no upkeep."""
        models = {name: self.model.trying(None) for name in names}
        with embedded_broker(free_port()) as address, ExitStack() as stack:
            processes = stack.enter_context(Processes(folder / "logs"))
            place = ["--bundle", self.model.bundle.folder, "--state", folder / "hub"]
            run = ["--rounds", self.rounds, "--min-clients", len(names)]
            patient = ["--mqtt", address, "--deadline", _NO_DEADLINE_S]
            processes.start("aggregator", "fedprompt", ["serve", *place, *run, *patient])
            devices = []
            for name, model in models.items():
                gallery = Gallery(model, folder / name / GALLERY)
                device = Device(
                    model, mqtt=str(address), id=name, state=folder / name, data=gallery, threads=1
                )
                devices.append(stack.enter_context(device))
            is_over = False
            while not is_over:
                processes.check()
                is_over = all(device.wait(_POLL_S) for device in devices)
                for name, model in models.items():
                    _keep_copy(model.prompts, folder / name / _LIVE)
            processes.wait()


def site(benchmark: Benchmark) -> Table:
    folder = benchmark.learn("site", {"all": _training_passes(benchmark)})
    models = {
        "untuned": benchmark.model,
        "served": benchmark.served(folder / "all"),
        "shared part": benchmark.model.trying(folder / "hub" / LATEST),
    }
    table = [["prompts", "round", "mAP", "IDF1", "mAP on VIPeR"]]
    for name, model in models.items():
        here = [benchmark.mean_ap(model, MARKET), benchmark.idf1(model)]
        figures = _shown(*here, benchmark.mean_ap(model, "viper"))
        table.append([name, str(model.round or 0), *figures])
    return table


def fleet(benchmark: Benchmark) -> Table:
    passes = _training_passes(benchmark)
    days = {
        f"third{n}": [one for one in passes if stable_hash("third", one.person) % THIRDS == n]
        for n in range(THIRDS)
    }
    together = benchmark.learn("together", days)
    table = [["device", "mAP alone", "in the fleet"]]
    for name, day in days.items():
        alone = benchmark.learn(f"{name}-alone", {name: day})
        models = (benchmark.served(folder / name) for folder in (alone, together))
        table.append([name, *_shown(*(benchmark.mean_ap(own, MARKET) for own in models))])
    return table


def days(benchmark: Benchmark) -> Table:
    market = _dataset(benchmark.data / MARKET)
    learnt_from = _of_people_on_every_camera(market.train)
    others = _of_people_on_every_camera(held_out_crops(market))
    folder = benchmark.learn("day", {"shop": plan_scene(learnt_from, people=DAY_PEOPLE)})
    model: Embedder = RememberingEmbedder(benchmark.model.bundle.folder, threads=1)
    live = sorted((folder / "shop" / _LIVE).glob("[!.]*"))
    table = [["round that went live", "mean IDF1"]]
    for own in map(model.trying, [None, *live]):
        mean = benchmark.kept(own, "IDF1 of days", partial(_mean_of_days, own, others))
        table.append([str(own.round or "untuned"), *_shown(mean)])
    return table


def small(benchmark: Benchmark) -> Table:
    names = ("viper", "cuhk03")
    days = {name: plan_scene(_dataset(benchmark.data / name).train) for name in names}
    folder = benchmark.learn("small", days)
    shared = benchmark.model.trying(folder / "hub" / LATEST)
    table = [["site", "mAP untuned", "served", "its round", "shared part"]]
    for name in names:
        served = benchmark.served(folder / name)
        figures = _shown(*(benchmark.mean_ap(m, name) for m in (benchmark.model, served, shared)))
        table.append([name, *figures[:2], str(served.round or 0), figures[2]])
    return table


ROWS = {row.__name__: row for row in (site, fleet, days, small)}

_dataset: Callable[[Path], Dataset] = cache(read_dataset)


def _training_passes(benchmark: Benchmark) -> list[Pass]:
    return identity.market_passes(benchmark.data / MARKET, folders=("bounding_box_train",))


def _with_test_people(dataset: Dataset, count: int) -> Dataset:
    """Fewer strangers raise mAP, so such scores compare only with each other."""
    people = {crop.person for trial in dataset.trials for crop in trial.query}
    chosen = set(sorted(people, key=partial(stable_hash, "test"))[:count])

    def theirs(crops: Crops) -> Crops:
        return [crop for crop in crops if crop.person in chosen]

    trials = [Trial(query=theirs(own.query), gallery=theirs(own.gallery)) for own in dataset.trials]
    return replace(dataset, trials=trials)


def _of_people_on_every_camera(crops: Crops) -> Crops:
    cameras = set(sorted({crop.viewpoint for crop in crops})[:DAY_CAMERAS])
    people = by_person(crop for crop in crops if crop.camera in cameras).values()
    return [crop for own in people if {one.camera for one in own} == cameras for crop in own]


def _mean_of_days(model: Embedder, crops: Crops) -> float:
    """One day's IDF1 moves by points from chance."""
    scores = []
    for seed in range(DAYS):
        day = by_end(plan_scene(crops, people=DAY_PEOPLE, seed=seed))
        with tempfile.TemporaryDirectory() as folder:
            gallery = Gallery(model, Path(folder, GALLERY))
            seen = [identify(gallery, one) for one in day]
            gallery.settle()
            given = [person.number for person in map(gallery.person_of, seen) if person]
        scores.append(identity.idf1([one.person for one in day], given))
    return float(np.mean(scores))


def _keep_copy(prompts: Prompts | None, folder: Path) -> None:
    if prompts and prompts.header.round:
        path = folder / f"{prompts.header.round:04}.safetensors"
        if not path.exists():
            write_atomically(path, prompts.content)


def _shown(*figures: float) -> list[str]:
    return [f"{figure:.1f}" for figure in figures]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("data", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="one folder for each bundle")
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--test-people", type=int, help="score mAP on only so many, on a slow CPU")
    given = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("fedprompt").setLevel(logging.INFO)
    model = Embedder(given.bundle, threads=1)
    benchmark = Benchmark(given.data, model, given.out, given.rounds, given.test_people)
    print(aligned(ROWS[given.row](benchmark)))
    print(f"This run took {time.process_time() / 60:.0f} minutes of CPU time.")


if __name__ == "__main__":
    main()

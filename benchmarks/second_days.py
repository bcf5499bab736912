"""Learn from one day's tracks with no labels, and score ids on many days of other people.

    python -m benchmarks.second_days DATA BUNDLE

The first day is of training people, and each later one draws 80 of the test people. One day's IDF1
moves by points from chance, so this takes a mean. It skips the video, and gives the gallery each
pass's crops.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.identity import idf1
from benchmarks.remembering import RememberingEmbedder, by_end, identify
from fedprompt.broker.storage.archive import ROUNDS
from fedprompt.broker.transport.embedded import embedded_broker, free_port
from fedprompt.data.crops import Crops, by_person
from fedprompt.data.layouts import read_dataset
from fedprompt.demo.processes import Processes
from fedprompt.diagnostics.scenes.plan import Pass, held_out_crops, plan_scene
from fedprompt.edge_runtime import Device, Embedder, Gallery

DAYS = 20
PEOPLE = 80  # on each of them
CAMERAS = 3


def of_people_on_every_camera(crops: Crops) -> Crops:
    cameras = set(sorted({crop.viewpoint for crop in crops})[:CAMERAS])
    people = by_person(crop for crop in crops if crop.camera in cameras).values()
    return [crop for own in people if {one.camera for one in own} == cameras for crop in own]


def learn(model: Embedder, day: list[Pass], scratch: Path, rounds: int, *, threads: int) -> None:
    """A real device and an aggregator, which leaves every round's prompts in `scratch`."""
    own = model.trying(None)
    with embedded_broker(free_port()) as address, ExitStack() as stack:
        gallery = stack.enter_context(Gallery(own, scratch / "gallery.sqlite"))
        began = time.time() - day[-1].end
        for one in day:
            identify(gallery, one, began)
        gallery.settle()
        processes = stack.enter_context(Processes(scratch / "logs"))
        run = ["--rounds", rounds, "--keep-rounds", rounds + 1, "--min-clients", 1]
        place = ["--bundle", model.bundle.folder, "--mqtt", address, "--state", scratch / "hub"]
        processes.start("aggregator", "fedprompt", ["serve", *place, *run])
        state = scratch / "device"
        with Device(
            own, mqtt=str(address), id="all", state=state, data=gallery, threads=threads
        ) as device:
            processes.wait()
            device.wait()
    print("The device ends on round", own.round or 0, flush=True)


def scores_of_days(model: Embedder, crops: Crops) -> np.ndarray:
    scores = []
    for seed in range(DAYS):
        day = by_end(plan_scene(crops, people=PEOPLE, seed=seed))
        with tempfile.TemporaryDirectory() as folder:
            gallery = Gallery(model, Path(folder, "gallery"))
            seen = [identify(gallery, one) for one in day]
            gallery.settle()
            given = [person.number for person in map(gallery.person_of, seen) if person]
        scores.append(idf1([one.person for one in day], given))
    return np.array(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--people", type=int, default=280, help="those who are learnt from")
    parser.add_argument("--rounds", type=int, nargs="+", default=[5], help="those that are scored")
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    site = read_dataset(given.data)
    first_day = by_end(plan_scene(of_people_on_every_camera(site.train), people=given.people))
    others = of_people_on_every_camera(held_out_crops(site))
    model = RememberingEmbedder(given.bundle, given.threads)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        learn(model, first_day, scratch, max(given.rounds), threads=given.threads)
        untuned = scores_of_days(model, others)
        print(f"untuned: IDF1 {untuned.mean():.1f}, ± {untuned.std():.1f} between days", flush=True)
        for number in given.rounds:
            tuned = model.trying(scratch / "hub" / ROUNDS / f"{number}.safetensors")
            gains = scores_of_days(tuned, others) - untuned
            error = gains.std(ddof=1) / DAYS**0.5
            print(f"round {number}: {gains.mean():+.1f} ± {error:.1f} (standard error)", flush=True)


if __name__ == "__main__":
    main()

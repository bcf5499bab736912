"""The demo's steps on real crops: learn from one day's people, and score ids on another's.

    python -m benchmarks.second_day DATA BUNDLE...

Each day is a composed scene of 80 held-out people, from those whom its three cameras all saw.
"""

import argparse
import tempfile
from pathlib import Path

from fedprompt.broker.storage.archive import ROUNDS
from fedprompt.core.bundle import Bundle
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.crops import by_person
from fedprompt.data.layouts import read_dataset
from fedprompt.simulation.scenes.folder import STATE, Scene, write_scene
from fedprompt.simulation.scenes.plan import held_out_crops, plan_scene
from fedprompt.simulation.video_demo import copy_of_day_2, learn, score_ids, watch

PEOPLE = 80
CAMERAS = 3
STEPS = 10
SCORED_ROUNDS = (0, 2, 5)


def two_days(data: Path) -> list[Scene]:
    """One seed gives both days the same walks between the cameras."""
    held_out = held_out_crops(read_dataset(data))
    cameras = set(sorted({crop.viewpoint for crop in held_out})[:CAMERAS])
    people = [
        own
        for own in by_person(c for c in held_out if c.camera in cameras).values()
        if {crop.camera for crop in own} == cameras
    ]
    order = seeded_rng("days").permutation(len(people))
    days = (order[:PEOPLE], order[PEOPLE : 2 * PEOPLE])
    crops = ([crop for index in day for crop in people[index]] for day in days)
    return [Scene(passes=plan_scene(own), seed=0, origin=data.name) for own in crops]


def measure(bundle: Bundle, days: list[Scene], scratch: Path) -> None:
    logs = scratch / "logs"
    aggregator = scratch / "aggregator"
    for number, scene in enumerate(days, 1):
        write_scene(scene, scratch / f"day{number}", bundle.folder)
    watch(bundle, [(scratch / "day1", None)], logs)
    _, served = learn(bundle, scratch / "day1" / STATE, aggregator, logs, SCORED_ROUNDS[-1], STEPS)
    print(f"{bundle.description}: the device ends on round {served}")
    for number in SCORED_ROUNDS:
        folder = copy_of_day_2(scratch, number)
        prompts = aggregator / ROUNDS / f"{number}.safetensors" if number else None
        watch(bundle, [(folder, prompts)], logs)
        print(f"round {number}: {score_ids(folder, number)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("bundles", type=Path, nargs="+")
    given = parser.parse_args()
    days = two_days(given.data)
    for folder in given.bundles:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Bundle.open(folder), days, Path(scratch))


if __name__ == "__main__":
    main()

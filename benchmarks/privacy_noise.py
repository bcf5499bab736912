"""Print mAP against epsilon, for noise on each device and for noise shared in a secure round.

A few devices tune for one round. A larger fleet is emulated: their clipped changes get as much
noise as would be left in that fleet's mean. So it is taken to have no more to teach than they do.
"""

import argparse
import math
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median

import numpy as np
from scipy.optimize import brentq

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.tables import aligned
from fedprompt.data.crops import Dataset, by_person, camera_against_camera
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.federation.privacy import CLAIMED_SAMPLES, epsilon_of, privatised
from fedprompt.edge_runtime.inference.tasks import score
from fedprompt.edge_runtime.learning.tuner import Tuner
from fedprompt.export import export_bundle
from fedprompt.formats.prompts import Prompts, Update
from fedprompt.methods import method_of
from fedprompt.methods.base import TuningSettings
from fedprompt.model.towers import Towers
from fedprompt.protocol.secure.messages import threshold_of
from fedprompt.trainer.backbones import load_backbone

_OPTIONS = {"upper": 4, "mid": 0, "lower": 4, "holistic": 8}  # the default bundle's prompts
_DEVICES = 3
_LEVELS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.15, 0.5)  # of noise in the mean, in clip lengths
_EPSILONS = (1, 2, 4, 8, 16)
_DELTA = 1e-5
_FLEETS = {"own": (10, 100, 10_000, 100_000), "shared": (10, 30, 100)}


def tuned_updates(model: Embedder, site: Dataset, start: Prompts, steps: int) -> list[Update]:
    towers = Towers.load(model.bundle, 1)
    settings = method_of(model.bundle).tuning_type(steps=steps)
    people = list(by_person(site.train).values())
    updates = []
    for index in range(_DEVICES):
        print(f"Tuning device {index + 1} of {_DEVICES}", file=sys.stderr)
        crops = [crop for own in people[index::_DEVICES] for crop in own]
        tuner = Tuner(model, towers, crops, settings, name=f"device-{index}")
        updates.append(tuner.tune(start, {}).update)
    return updates


def noised_round(model: Embedder, start: Prompts, updates: list[Update], level: float) -> Prompts:
    """The round's result with noise of `level` in its mean. The clip is the median change."""
    changes = (update.tensors["prompts"] - start.tensors["prompts"] for update in updates)
    settings = TuningSettings(
        privacy_noise=level * math.sqrt(len(updates)),
        privacy_clip=median(float(np.linalg.norm(change)) for change in changes),
    )
    untuned = method_of(model.bundle).untuned
    sent = {}
    for update in updates:
        sender = update.header.sender
        tensors = privatised(update.tensors, start.tensors, untuned, settings)
        sent[sender] = Update.create(start, tensors, sender=sender, samples=CLAIMED_SAMPLES)
    return next_prompts(model.bundle, start, sent, sent.__getitem__)


def level_of(epsilon: float, devices: int, kind: str) -> float:
    """Shared noise must be whole in the two thirds of the devices that a round may close with."""
    noise = brentq(lambda noise: epsilon_of({noise: 1}, _DELTA) - epsilon, 0.1, 100)
    sharers = threshold_of(devices) if kind == "shared" else 1
    return noise / math.sqrt(sharers * devices)


def table_by_epsilon(curve: list[float]) -> str:
    def cell(level: float) -> str:
        if level > _LEVELS[-1]:
            return f"<= {curve[-1]:.1f}"
        return f"{np.interp(math.log(level), np.log(_LEVELS), curve):.1f}"

    rows = [["noise", "devices", *(f"epsilon {epsilon}" for epsilon in _EPSILONS)]]
    for kind, sizes in _FLEETS.items():
        for size in sizes:
            rows.append([kind, f"{size:,}", *(cell(level_of(e, size, kind)) for e in _EPSILONS)])
    return aligned(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbone")
    parser.add_argument("site", type=Path, help="a data set of two cameras")
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--people", type=int, default=150, help="held-out ones to score")
    parser.add_argument("--draws", type=int, default=2, help="of the noise, at each level")
    given = parser.parse_args()
    site = read_dataset(given.site)
    scored = list(by_person(site.test).values())[: given.people]
    site = replace(site, trials=camera_against_camera([crop for own in scored for crop in own]))
    with tempfile.TemporaryDirectory() as folder:
        backbone = load_backbone(given.backbone)
        bundle = export_bundle(backbone, Path(folder, "bundle"), options=_OPTIONS, precision="int8")
        model = Embedder(bundle, threads=1)
        start = first_prompts(bundle, "0", {})

        def map_of(prompts: Prompts) -> float:
            model.load_prompts(prompts)
            return score(model, site)["mAP"]

        print(f"untuned: {map_of(start):.1f}", flush=True)
        updates = tuned_updates(model, site, start, given.steps)
        by_sender = {update.header.sender: update for update in updates}
        plain = next_prompts(bundle, start, by_sender, by_sender.__getitem__)
        print(f"without privacy: {map_of(plain):.1f}", flush=True)
        clipped = noised_round(model, start, updates, 0)
        print(f"clipped, with no neck and no noise: {map_of(clipped):.1f}", flush=True)
        curve = []
        for level in _LEVELS:
            found = [map_of(noised_round(model, start, updates, level)) for _ in range(given.draws)]
            curve.append(fmean(found))
            print(f"noise {level} in the mean:", *(f"{one:.1f}" for one in found), flush=True)
    print("Interpolated between those levels:")
    print(table_by_epsilon(curve))


if __name__ == "__main__":
    main()

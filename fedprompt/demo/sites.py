"""The data of the demo's devices."""

import logging
import math
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from fedprompt.core.errors import FedPromptError
from fedprompt.core.seeding import stable_hash
from fedprompt.data.checks import check_scorable
from fedprompt.data.crops import Crop, Crops, Dataset, Trial, by_person
from fedprompt.data.labelled import readable
from fedprompt.data.layouts import read_dataset, read_datasets
from fedprompt.data.synthetic import draw_site

log = logging.getLogger(__name__)

DEVICES = 3
_SYNTHETIC_PEOPLE = 60
_TUNED_PEOPLE, _SCORED_CROPS = 300, 480  # a device's, and the whole demo's; they bound its time
_CROPS_PER_PERSON = 6


@dataclass(frozen=True)
class Sites:
    folders: dict[str, Path]  # each device's crops
    holdout: float  # the share of each folder that must not be tuned on
    scored: dict[str, Dataset]


def synthetic_sites(scratch: Path) -> Sites:
    folders = {name: scratch / name for name in ("north", "south", "west")}
    for folder in folders.values():
        draw_site(folder, people=_SYNTHETIC_PEOPLE)
    return Sites(folders, 0.5, {name: read_dataset(path) for name, path in folders.items()})


def real_sites(data: Path, scratch: Path) -> Sites:
    """One device for each data set in `data`. A single set has its people dealt among three."""
    datasets = read_datasets(data)
    if len(datasets) > DEVICES:
        log.info("Using the first %d of the %d data sets in %s", DEVICES, len(datasets), data)
        datasets = datasets[:DEVICES]
    scored: dict[str, Dataset] = {}
    shares: dict[str, list[list[Crop]]] = {}
    for number, dataset in enumerate(datasets, 1):
        check_scorable(dataset)
        name = re.sub(r"\W+", "-", dataset.layout.lower()) if len(datasets) > 1 else "all"
        name = f"{name}-{number}" if name in scored else name
        scored[name] = sample_held_out(dataset, _SCORED_CROPS // len(datasets))
        people = list(by_person(dataset.train).values())
        devices = len(range(number - 1, DEVICES, len(datasets)))
        if len(people) < 2 * devices:
            raise FedPromptError(
                f"{dataset.root} has {len(people)} people to tune on, and the demo needs "
                f"{2 * devices}, with as many again to score. Add people, or leave --data out."
            )
        for share in range(devices):
            device = name if devices == 1 else f"device-{len(shares) + 1}"
            shares[device] = people[share::devices][:_TUNED_PEOPLE]
    for device, share_of_people in shares.items():
        _copy(share_of_people, scratch / device)
    return Sites({device: scratch / device for device in shares}, 0.0, scored)


def _few(crops: Crops) -> Crops:
    """Some of one person's crops, spread over the cameras."""
    ordered = sorted(crops, key=lambda crop: crop.viewpoint)
    return ordered[:: math.ceil(len(ordered) / _CROPS_PER_PERSON)]


def sample_held_out(dataset: Dataset, budget: int) -> Dataset:
    """The same trials, among as many held-out people as fit a budget of crops."""
    sides = [by_person(side) for trial in dataset.trials for side in (trial.query, trial.gallery)]
    kept: set[Crop] = set()
    for person in sorted(sides[0], key=stable_hash):
        if len(kept) < budget:
            kept.update(crop for side in sides if person in side for crop in _few(side[person]))
    trials = [
        Trial([c for c in trial.query if c in kept], [c for c in trial.gallery if c in kept])
        for trial in dataset.trials
    ]
    return Dataset(root=dataset.root, layout=dataset.layout, train=[], trials=trials)


def _copy(people: list[list[Crop]], folder: Path) -> None:
    for number, crops in enumerate(people):
        cameras = list(dict.fromkeys(crop.viewpoint for crop in crops))
        for index, crop in enumerate(readable(_few(crops))):
            target = folder / f"person-{number}" / f"cam{cameras.index(crop.viewpoint)}"
            target.mkdir(parents=True, exist_ok=True)
            if crop.box is None:
                shutil.copyfile(crop.path, target / f"{index}{crop.path.suffix}")
            else:
                crop.open().save(target / f"{index}.png")

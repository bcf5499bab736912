"""`fedprompt simulate`, with the unseen site's queries also shifted, cropped and occluded.

    python -m benchmarks.spoilt_queries EXPERIMENT OUT

The damage is synthetic, and the same for every run. The crops that are searched stay as they are.
"""

import logging
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from fedprompt.core.metrics import summarise_ranks
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.crops import Crop, Dataset
from fedprompt.data.crops import Trial as Search
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.inference.tasks import EmbeddedCrops
from fedprompt.experiments.config import read_experiment
from fedprompt.experiments.fleet import Scores
from fedprompt.experiments.reid_fleets import ReidFleet
from fedprompt.experiments.report import table
from fedprompt.experiments.runner import run_experiment
from fedprompt.experiments.trial import ExportedRuns, run_here
from fedprompt.formats.prompts import Prompts
from fedprompt.formats.tensorfile import Tensors


def shifted(pixels: np.ndarray, _stranger: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """A box that is off by 10 to 20% of its height, up or down."""
    height = len(pixels)
    rows = np.arange(height) + round(rng.choice([-1, 1]) * rng.uniform(0.1, 0.2) * height)
    return pixels[rows.clip(0, height - 1)]


def cropped(pixels: np.ndarray, _stranger: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """A box that lacks the lowest 20 to 40% of the person."""
    return pixels[: round(rng.uniform(0.6, 0.8) * len(pixels))]


def occluded(pixels: np.ndarray, stranger: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """Another person's head and shoulders cover the lowest 25 to 40%."""
    height, width = pixels.shape[:2]
    covered = round(rng.uniform(0.25, 0.4) * height)
    in_front = np.asarray(stranger.resize((width, height)))
    return np.concatenate([pixels[:-covered], in_front[:covered]])


def spoilt_searches(site: Dataset, folder: Path) -> dict[str, list[Search]]:
    """Strangers are training people, so that none of them is among those searched."""
    searches = {"mAP": list(site.trials)}
    for spoil in (shifted, cropped, occluded):
        rng = seeded_rng(spoil.__name__)
        copies: dict[Crop, Crop] = {}
        for index, crop in enumerate(site.test):
            stranger = site.train[rng.integers(len(site.train))].open()
            path = folder / f"{spoil.__name__}-{index}.png"
            Image.fromarray(spoil(np.asarray(crop.open()), stranger, rng)).save(path)
            copies[crop] = replace(crop, path=path, box=None)
        searches[spoil.__name__] = [
            Search([copies[crop] for crop in one.query], one.gallery) for one in site.trials
        ]
    return searches


def spoilt_scores(model: Embedder, site: Dataset) -> Scores:
    with tempfile.TemporaryDirectory() as folder:
        searches = spoilt_searches(site, Path(folder))
        every = [search for own in searches.values() for search in own]
        crops = EmbeddedCrops(model, replace(site, trials=every))
    return {name: summarise_ranks(crops.ranks(own))["mAP"] for name, own in searches.items()}


class SpoiltFleet(ReidFleet):
    """Scores each kind of damage apart."""

    def score(
        self, test_set: str, model: Embedder, prompts: Prompts | None, local_state: Tensors
    ) -> Scores:
        model.load_prompts(prompts)
        return spoilt_scores(model, (self.unseen | self.seen)[test_set])


def with_spoilt_fleets(runs: ExportedRuns) -> ExportedRuns:
    for bundle, trials in runs:
        yield bundle, [replace(trial, fleet=SpoiltFleet(**vars(trial.fleet))) for trial in trials]


def main(experiment_file: Path, out: Path) -> None:
    experiment = read_experiment(experiment_file, {})
    results = run_experiment(
        experiment, out, run_trials=lambda runs: run_here(with_spoilt_fleets(runs))
    )
    print(table(results))


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fedprompt.experiments").setLevel(logging.INFO)
    main(*map(Path, sys.argv[1:]))

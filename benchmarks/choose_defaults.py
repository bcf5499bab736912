"""Compare tuning settings on validation people, with the device's and the aggregator's own code.

Validation people are carved from each site's training people. The held-out ones are never read.

    python benchmarks/choose_defaults.py BUNDLE SITE... --try loss=ce_triplet --try ""
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from fedprompt.broker.closing import next_prompts
from fedprompt.broker.store import first_prompts
from fedprompt.cli.options import parse_assignments
from fedprompt.core.records import parse_settings
from fedprompt.data.crops import Dataset
from fedprompt.data.layouts import read_dataset
from fedprompt.data.splits import Split, camera_against_camera
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.scoring import score
from fedprompt.edge_runtime.tuner import Tuner
from fedprompt.methods import method_of
from fedprompt.model.towers import Towers


def for_validation(folder: Path) -> Dataset:
    dataset = read_dataset(folder)
    train, validation = Split(holdout=0.2, seed=1).apply(dataset.train)
    return replace(dataset, train=train, trials=camera_against_camera(validation))


def report(label: str, embedder: Embedder, sites: list[Dataset]) -> None:
    scores = [score(embedder, site)["mAP"] for site in sites]
    print(f"{label:48}", *(f"{value:6.1f}" for value in [*scores, fmean(scores)]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("sites", type=Path, nargs="+", help="two-camera data sets")
    parser.add_argument("--try", dest="trials", action="append", default=[], help="KEY=VALUE,...")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--baselines", action="store_true", help="also score without tuning")
    arguments = parser.parse_args()

    sites = [for_validation(folder) for folder in arguments.sites]
    embedder = Embedder(arguments.bundle)
    bundle, model = embedder.bundle, Towers.load(embedder.bundle)
    first = first_prompts(bundle, "0", {})
    print(f"{'validation mAP':48}", *(f"{site.layout:>6}" for site in sites), "  mean")
    if arguments.baselines:
        report("no prompts", embedder, sites)
        embedder.load_prompts(first)
        report("first prompts", embedder, sites)
    for trial in arguments.trials:
        values = parse_assignments(trial.split(",") if trial else None)
        settings = parse_settings(method_of(bundle).tuning_type, values)
        tuners = [Tuner(embedder, model, site.train, settings, name=site.layout) for site in sites]
        prompts, kept, began = first, [{} for _ in sites], time.monotonic()
        for _ in range(arguments.rounds):
            tuned = [tuner.tune(prompts, own) for tuner, own in zip(tuners, kept, strict=True)]
            kept = [result.local_state for result in tuned]
            updates = {result.update.header.sender: result.update for result in tuned}
            prompts = next_prompts(bundle, prompts, updates, updates.get)
        embedder.load_prompts(prompts)
        report(f"{trial or 'defaults'} ({time.monotonic() - began:.0f} s)", embedder, sites)


if __name__ == "__main__":
    main()

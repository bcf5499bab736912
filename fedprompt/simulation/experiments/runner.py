"""Every trial of an experiment, skipping those that are done."""

import itertools
import logging
import tempfile
from functools import cache
from pathlib import Path

from fedprompt import __version__
from fedprompt.core.files import exclusive_folder
from fedprompt.core.seeding import stable_hash
from fedprompt.edge_runtime.inference.tasks import open_runner
from fedprompt.export import export_bundle
from fedprompt.model.towers import Towers
from fedprompt.simulation.experiments.class_fleets import ClassSource
from fedprompt.simulation.experiments.config import Experiment, Run
from fedprompt.simulation.experiments.reid_fleets import ReidFleet, ReidSource
from fedprompt.simulation.experiments.report import (
    Results,
    TrialResult,
    mean_of_lone_devices,
    summarise,
    write_report,
)
from fedprompt.simulation.experiments.trial import Point, Trial
from fedprompt.simulation.experiments.unused_settings import report_unused_settings
from fedprompt.trainer.backbones import Backbone, load_backbone

log = logging.getLogger(__name__)

_SERVING_BATCH = 32


def run_experiment(experiment: Experiment, out: Path, threads: int | None = None) -> Results:
    report_unused_settings(experiment)
    source = ClassSource(experiment) if experiment.classifies else ReidSource(experiment)
    seeds = {seed for run in experiment.runs for seed in experiment.seeds_of(run)}
    fleets = {(fold, seed): source.fleet(fold, seed) for fold in source.folds for seed in seeds}
    shared = experiment.model_dump_json(
        include={"size", "stride", "holdout", "validation", "split", "participation", "score_every"}
    )
    files = (f"{i.label}/{i.path.name}/{i.path.stat().st_size}" for i in source.items)
    data = stable_hash(*source.domains, *files)

    @cache
    def load(name: str) -> Backbone:
        log.info("Loading %s", name)
        return load_backbone(name, size=experiment.size)

    def trials_of(run: Run, key: int, fold: str | None, seed: int) -> list[Trial]:
        """One for the fleet, or one for each device that keeps to itself."""
        fleet = fleets[fold, seed]
        parts = fleet.apart() if run.alone and isinstance(fleet, ReidFleet) else {"": fleet}
        label = f"{run.label}, seed {seed}" + (f", without {fold}" if fold else "")
        return [
            Trial(
                label=label + (f", device {name}" if name else ""),
                path=out
                / "trials"
                / f"{stable_hash(key, fold or '', seed, name):016x}.safetensors",
                fleet=part,
                tuning=experiment.tuning_of(run),
                seed=seed,
                rounds=experiment.rounds_of(run),
                participation=experiment.participation,
                score_every=experiment.score_every,
                trained=run.trained,
                from_tracks=run.labels == "tracks",
                rule=run,
                harmful=run.harmful,
                harm=run.harm,
                threads=threads,
            )
            for name, part in parts.items()
        ]

    found = []
    with exclusive_folder(out):
        for run in experiment.runs:
            method = run.implementation
            backbone = load(experiment.backbone or method.default_backbone)
            digest = backbone.digest(backbone.text_tower(method.name) if method.uses_text else None)
            settings = (
                r.model_dump_json() for r in (run.parsed_options, experiment.tuning_of(run))
            )
            chosen = run.model_dump_json(
                include={"method", "aggregation", "trim", "harmful", "harm", "labels"}
            )
            recipe = stable_hash(chosen, run.trained, experiment.rounds_of(run), *settings)
            key = stable_hash(__version__, digest, data, shared, recipe)
            cases = list(itertools.product(source.folds, experiment.seeds_of(run)))
            groups = [trials_of(run, key, *case) for case in cases]
            trials = [trial for group in groups for trial in group]
            curves = iter(_curves(experiment, run, backbone, source.classes, trials, threads))
            for (fold, seed), group in zip(cases, groups, strict=True):
                own = [next(curves) for _ in group]
                curve = mean_of_lone_devices(own) if run.alone else own[0]
                found.append(TrialResult(run=run.label, left_out=fold, seed=seed, curve=curve))
        results = Results(
            experiment=experiment.model_dump(mode="json"), summary=summarise(found), trials=found
        )
        write_report(results, out)
    return results


def _curves(
    experiment: Experiment,
    run: Run,
    backbone: Backbone,
    classes: list[str],
    trials: list[Trial],
    threads: int | None,
) -> list[list[Point]]:
    finished = [trial.finished_curve() for trial in trials]
    if all(finished):
        log.info("%s: done already", run.label)
        return [curve for curve in finished if curve]
    with tempfile.TemporaryDirectory(prefix="fedprompt-simulate-") as scratch:
        bundle = export_bundle(
            backbone,
            Path(scratch),
            method=run.implementation.name,
            classes=classes,
            size=experiment.size,
            stride=experiment.stride,
            options=dict(run.parsed_options),
        )
        model = open_runner(bundle, threads=threads, batch_size=_SERVING_BATCH)
        towers = Towers.load(bundle, threads, resources=experiment.tuning_of(run))
        return [
            curve or trial.run(model, towers) for trial, curve in zip(trials, finished, strict=True)
        ]

"""Every trial of an experiment, skipping those that are done."""

import logging
import tempfile
from functools import cache
from pathlib import Path

from fedprompt import __version__
from fedprompt.core.files import exclusive_folder
from fedprompt.core.records import parse_settings
from fedprompt.core.seeding import stable_hash
from fedprompt.edge_runtime.tasks import open_runner
from fedprompt.export import export_bundle
from fedprompt.model.towers import Towers
from fedprompt.simulation.experiments.class_fleets import ClassSource
from fedprompt.simulation.experiments.config import Experiment, Run
from fedprompt.simulation.experiments.reid_fleets import ReidSource
from fedprompt.simulation.experiments.report import Results, TrialResult, summarise, write_report
from fedprompt.simulation.experiments.trial import Point, Trial
from fedprompt.trainer.backbones import Backbone, load_backbone

log = logging.getLogger(__name__)

_SERVING_BATCH = 32


def run_experiment(experiment: Experiment, out: Path, threads: int | None = None) -> Results:
    source = ClassSource(experiment) if experiment.classifies else ReidSource(experiment)
    fleets = {
        (fold, seed): source.fleet(fold, seed) for fold in source.folds for seed in experiment.seeds
    }
    shared = experiment.model_dump_json(
        include={"size", "stride", "holdout", "validation", "split", "participation", "score_every"}
    )
    data = stable_hash(*(f"{i.label}/{i.path.name}/{i.path.stat().st_size}" for i in source.items))

    @cache
    def load(name: str) -> Backbone:
        log.info("Loading %s", name)
        return load_backbone(name, size=experiment.size)

    found = []
    with exclusive_folder(out):
        for run in experiment.runs:
            method = run.implementation
            backbone = load(experiment.backbone or method.default_backbone)
            digest = backbone.digest(backbone.text_tower(method.name) if method.uses_text else None)
            tuning, rounds = experiment.tuning_of(run), experiment.rounds_of(run)
            options = parse_settings(method.options_type, run.options)
            settings = run.method, options.model_dump_json(), tuning.model_dump_json(), rounds
            key = stable_hash(__version__, digest, data, shared, *settings)
            trials = [
                Trial(
                    label=f"{run.label}, seed {seed}" + (f", without {fold}" if fold else ""),
                    path=out / "trials" / f"{stable_hash(key, fold or '', seed):016x}.safetensors",
                    fleet=fleet,
                    tuning=tuning,
                    seed=seed,
                    rounds=rounds,
                    participation=experiment.participation,
                    score_every=experiment.score_every,
                )
                for (fold, seed), fleet in fleets.items()
            ]
            curves = _curves(experiment, run, backbone, source.classes, trials, threads)
            found += [
                TrialResult(run=run.label, left_out=fold, seed=seed, curve=curve)
                for (fold, seed), curve in zip(fleets, curves, strict=True)
            ]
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
            options=run.options,
        )
        model = open_runner(bundle, threads=threads, batch_size=_SERVING_BATCH)
        towers = Towers.load(bundle, threads, resources=experiment.tuning_of(run))
        return [
            curve or trial.run(model, towers) for trial, curve in zip(trials, finished, strict=True)
        ]

"""Every trial of an experiment, skipping those that are done."""

import itertools
import logging
import tempfile
from functools import cache
from pathlib import Path

from fedprompt import __version__
from fedprompt.core.files import exclusive_folder
from fedprompt.core.seeding import stable_hash
from fedprompt.experiments.class_fleets import ClassSource
from fedprompt.experiments.config import Experiment, Run
from fedprompt.experiments.executor import Executor, InProcess
from fedprompt.experiments.reid_fleets import ReidFleet, ReidSource
from fedprompt.experiments.report import (
    Results,
    TrialResult,
    mean_of_lone_devices,
    summarise,
    write_report,
)
from fedprompt.experiments.steps import Recipe
from fedprompt.experiments.trial import Trial
from fedprompt.experiments.unused_settings import report_unused_settings
from fedprompt.export import export_bundle
from fedprompt.trainer.backbones import Backbone, load_backbone

log = logging.getLogger(__name__)


def run_experiment(
    experiment: Experiment, out: Path, threads: int | None = None, executor: Executor | None = None
) -> Results:
    """Without an executor, the trials run in this process, on `threads`."""
    executor = executor or InProcess(threads)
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
                recipe=Recipe.of(experiment, run, seed),
                rounds=experiment.rounds_of(run),
                participation=experiment.participation,
                score_every=experiment.score_every,
                harmful=run.harmful,
                harm=run.harm,
            )
            for name, part in parts.items()
        ]

    planned: list[tuple[Run, str | None, int, list[Trial]]] = []
    started: set[Path] = set()  # two runs may differ in name alone
    with exclusive_folder(out), executor.running([item.path for item in source.items]):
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
            trials = []
            for fold, seed in itertools.product(source.folds, experiment.seeds_of(run)):
                group = trials_of(run, key, fold, seed)
                planned.append((run, fold, seed, group))
                trials += [t for t in group if t.path not in started and not t.finished_curve()]
            started |= {trial.path for trial in trials}
            if not trials:
                log.info("%s: done already", run.label)
                continue
            with tempfile.TemporaryDirectory(prefix="fedprompt-simulate-") as scratch:
                bundle = export_bundle(
                    backbone,
                    Path(scratch),
                    method=method.name,
                    classes=source.classes,
                    size=experiment.size,
                    stride=experiment.stride,
                    options=dict(run.parsed_options),
                )
                executor.start(bundle, trials)
        executor.wait()
        found = [_result_of(*case) for case in planned]
        results = Results(
            experiment=experiment.model_dump(mode="json"), summary=summarise(found), trials=found
        )
        write_report(results, out)
    return results


def _result_of(run: Run, fold: str | None, seed: int, group: list[Trial]) -> TrialResult:
    curves = [trial.finished_curve() for trial in group]
    curve = mean_of_lone_devices(curves) if run.alone else curves[0]
    return TrialResult(run=run.label, left_out=fold, seed=seed, curve=curve)

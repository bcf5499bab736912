"""Every trial of an experiment, skipping those that are done."""

import itertools
import logging
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cache, partial
from pathlib import Path

from fedprompt import __version__
from fedprompt.core.files import exclusive_folder
from fedprompt.core.seeding import stable_hash
from fedprompt.experiments.class_fleets import ClassSource
from fedprompt.experiments.config import Experiment, Run, report_unused_settings
from fedprompt.experiments.reid_fleets import ReidFleet, ReidSource
from fedprompt.experiments.report import (
    Results,
    TrialResult,
    mean_of_lone_devices,
    summarise,
    write_report,
)
from fedprompt.experiments.trial import ExportedRuns, Trial, run_here
from fedprompt.export import export_bundle
from fedprompt.formats.bundle import Bundle
from fedprompt.trainer.backbones import Backbone, load_backbone

log = logging.getLogger(__name__)


def run_experiment(
    experiment: Experiment,
    out: Path,
    threads: int | None = None,
    run_trials: Callable[[ExportedRuns], None] | None = None,
) -> Results:
    """Run what `out` lacks, and write the report there. By default, trials run in this process."""
    run_trials = run_trials or partial(run_here, threads=threads)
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

    def key_of(run: Run, backbone: Backbone) -> int:
        """Hash all that decides a run's results."""
        method = run.implementation
        digest = backbone.digest(backbone.text_tower(method.name) if method.uses_text else None)
        settings = (r.model_dump_json() for r in (run.parsed_options, experiment.tuning_of(run)))
        chosen = run.model_dump_json(
            include={"method", "aggregation", "trim", "harmful", "harm", "labels"}
        )
        recipe = stable_hash(chosen, run.trained, experiment.rounds_of(run), *settings)
        return stable_hash(__version__, digest, data, shared, recipe)

    def trials_of(run: Run, key: int, fold: str | None, seed: int) -> Iterator[Trial]:
        """Give one trial for the fleet, or one for each device that keeps to itself."""
        fleet = fleets[fold, seed]
        parts = fleet.apart() if run.alone and isinstance(fleet, ReidFleet) else {"": fleet}
        for name, part in parts.items():
            label = f"{run.label}, seed {seed}" + (f", without {fold}" if fold else "")
            label += f", device {name}" if name else ""
            path = out / "trials" / f"{stable_hash(key, fold or '', seed, name):016x}.safetensors"
            yield Trial(
                label=label, path=path, experiment=experiment, run=run, seed=seed, fleet=part
            )

    planned: list[tuple[Run, str | None, int, list[Trial]]] = []

    def exported_runs() -> Generator[tuple[Bundle, list[Trial]], None, None]:
        started: set[Path] = set()  # two runs may differ in name alone
        for run in experiment.runs:
            backbone = load(experiment.backbone or run.implementation.default_backbone)
            key = key_of(run, backbone)
            trials = []
            for fold, seed in itertools.product(source.folds, experiment.seeds_of(run)):
                group = list(trials_of(run, key, fold, seed))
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
                    method=run.implementation.name,
                    classes=source.classes,
                    size=experiment.size,
                    stride=experiment.stride,
                    options=dict(run.parsed_options),
                )
                yield bundle, trials

    with exclusive_folder(out, is_public=True), closing(exported_runs()) as runs:
        run_trials(runs)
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

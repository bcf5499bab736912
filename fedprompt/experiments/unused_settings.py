"""Finding the settings of an experiment file that change nothing."""

from fedprompt.core.records import report_unused
from fedprompt.experiments.config import UNTUNED, Experiment, Run
from fedprompt.methods.averaging import unused_options
from fedprompt.methods.base import Reasons
from fedprompt.methods.fedbprompt.settings import Tuning

_OF_THE_EXPERIMENT = ("rounds", "seeds", "participation", "score_every")
_OF_TUNING_RUNS = (
    *("rounds", "participation", "score_every", "train", "labels"),
    *("aggregation", "trim", "harmful", "harm"),
)
_OF_THE_OPTIMISER = (
    *("optimiser", "learning_rate", "weight_decay", "halve_after"),
    *("loss", "features", "temperature", "margin"),
)


def report_unused_settings(experiment: Experiment) -> None:
    """A setting that the runs share is in use if any one of them uses it."""
    shared: list[Reasons] = []
    for run in experiment.runs:
        reasons = _unused_in(run, experiment)
        own = [*run.model_fields_set, *run.options, *run.tuning]
        report_unused(own, reasons, f"Run {run.label!r}")

        known = run.implementation.tuning_type.setting_names()
        foreign = {key: f"{run.method} lacks it" for key in experiment.tuning if key not in known}
        replaced = run.tuning.keys() | run.model_fields_set.intersection(_OF_THE_EXPERIMENT)
        shared.append(reasons | foreign | dict.fromkeys(replaced, "runs set their own"))
    in_no_run = {
        key: " and ".join(dict.fromkeys(reasons[key] for reasons in shared))
        for key in set.intersection(*map(set, shared))
    }
    report_unused(experiment.model_fields_set, in_no_run)
    report_unused(experiment.tuning, in_no_run, "[tuning]")
    report_unused(experiment.split.model_fields_set, _unused_in_split(experiment), "[split]")


def _unused_in(run: Run, experiment: Experiment) -> Reasons:
    if run.method in UNTUNED:
        names = (*_OF_TUNING_RUNS, *run.options, *run.tuning, *experiment.tuning)
        return dict.fromkeys(names, f"{run.method} tunes nothing")
    tuning = experiment.tuning_of(run)
    reasons = run.implementation.unused_settings(run.parsed_options, tuning)
    reasons |= dict.fromkeys(("privacy_epsilon", "privacy_delta"), "a simulation keeps no budget")
    if isinstance(tuning, Tuning):
        if min(tuning.halve_after, default=0) >= experiment.rounds_of(run):
            reasons["halve_after"] = "the run ends first"
        if run.trained in ("weights", "both"):
            del reasons["backbone_learning_rate"]
        reasons |= _unused_by_parts_trained(run, tuning)
    return reasons | _unused_in_averaging(run)


def _unused_by_parts_trained(run: Run, tuning: Tuning) -> Reasons:
    reasons: Reasons = {}
    if run.trained in ("weights", "both"):
        reasons["precision"] = "weights are trained in float32"
    if run.trained in ("weights", "neck"):
        reasons |= dict.fromkeys(("mask", "start"), "the prompts are switched off")
    if run.trained == "weights" and tuning.loss == "contrastive":  # which has no classifier
        reasons["learning_rate"] = "the weights are trained at backbone_learning_rate"
    if run.trained == "neck":
        reasons |= dict.fromkeys(_OF_THE_OPTIMISER, "a neck is estimated without a loss")
    return reasons


def _unused_in_averaging(run: Run) -> Reasons:
    reasons = unused_options(run.aggregation)
    if run.aggregation != "trimmed":
        reasons["trim"] = f"the aggregation is {run.aggregation}"
    if not run.harmful:
        reasons["harm"] = "harmful is 0"
    if run.alone:
        names = ("aggregation", "trim", "max_weight", "participation")
        reasons |= dict.fromkeys(names, "each device keeps to itself")
    return reasons


def _unused_in_split(experiment: Experiment) -> Reasons:
    split = experiment.split
    reasons: Reasons = {}
    if not experiment.classifies:
        reasons |= dict.fromkeys(("alpha", "classes_per_device"), "it is for classes")
    elif split.kind == "domain" and (split.devices or 1) == 1:
        reasons["alpha"] = "each domain is one device"
    if split.kind == "camera":
        reasons["devices"] = "each camera is a device"
    return reasons

"""The experiment file: its keys, their checks, and finding the settings that change nothing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from pydantic import Field, field_validator

from fedprompt.core.architecture import Size, parse_size
from fedprompt.core.config_files import inside, read_toml, tidy_key
from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import PRESET, R, Record, parse_settings, report_unused, suggest
from fedprompt.methods import METHODS, get_method
from fedprompt.methods.averaging import Averaging, unused_options
from fedprompt.methods.base import Method, Reasons, TuningSettings
from fedprompt.methods.classifying.base import ClassifyingMethod
from fedprompt.methods.fedbprompt import FedBPrompt
from fedprompt.methods.fedbprompt.settings import Objective, Tuning

# Baselines that tune nothing, and the method whose bundle serves each without prompts.
UNTUNED = {"zero-shot": "promptfl", "no-prompts": "fedbprompt"}
# FedBPrompt's objectives. Named as a method, each trains the weights by the paper's recipe.
_REID_BASELINES = get_args(Objective)
_DEFAULT_ROUNDS = 10

Trained: TypeAlias = Literal["prompts", "weights", "both", "neck"]
Harm: TypeAlias = Literal["random", "reversed"]

_OF_THE_EXPERIMENT = ("rounds", "seeds", "participation", "score_every")
_OF_TUNING_RUNS = (
    *("rounds", "participation", "score_every", "train", "labels"),
    *("aggregation", "trim", "harmful", "harm"),
)
_OF_THE_OPTIMISER = (
    *("optimiser", "learning_rate", "weight_decay", "halve_after"),
    *("loss", "features", "temperature", "margin"),
)


class SplitConfig(Record):
    kind: Literal["domain", "camera", "pathological", "dirichlet"] = "domain"
    """How data is dealt to devices. `camera` is for ReID; `pathological` and `dirichlet` are for
    classes."""
    devices: int | None = Field(default=None, ge=1, le=10_000)
    """How many tune. Default: 10, or 1 for each domain."""
    classes_per_device: int = Field(default=2, ge=1)
    """For `pathological`."""
    alpha: float | None = Field(default=None, ge=0.001)
    """For `dirichlet`; smaller is more skewed. With `domain`, it skews each domain's devices.
    Default: 0.5 for `dirichlet`."""
    held_out_devices: int = Field(default=0, ge=0)
    """Further devices, which bring a prior and never tune."""
    novel_share: float = Field(default=0.0, ge=0, lt=1)
    """The share of classes, last in sorted order, that nobody tunes on."""
    leave_out: str | list[str] | None = None
    """A domain that nobody tunes on, a list of them to leave out in turn, or `each`."""
    score_sources: bool = True
    """For ReID with `leave_out`: score the sites that tuned as well."""


class Run(Averaging):
    method: str
    """A method, a baseline, or `zero-shot` or `no-prompts`, which tune nothing."""
    name: str = ""
    """Its row in the table. Default: its method."""
    rounds: int | None = Field(default=None, ge=1)
    """How many this run takes. Default: the file's."""
    seeds: list[int] | None = Field(default=None, min_length=1)
    """Those of this run. Default: the file's."""
    train: Trained | None = None
    """For ReID: what is trained. Default: `prompts`, or `weights` for a baseline."""
    alone: bool = False
    """For ReID: each device keeps to itself, and nothing is averaged."""
    labels: Literal["people", "tracks"] = "people"
    """For ReID: devices know who is who, or only what a tracker would tell them."""
    harmful: int = Field(default=0, ge=0)
    """How many devices, drawn by the seed, spoil their updates and claim a million samples."""
    harm: Harm = "reversed"
    """They send ten times their change backwards, or standard normal values."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The method's options."""
    tuning: dict[str, Any] = Field(default_factory=dict)
    """Its tuning settings, which override the file's."""

    @field_validator("method")
    @classmethod
    def _known(cls, name: str) -> str:
        key, known = name.strip().lower(), [*METHODS, *UNTUNED, *_REID_BASELINES]
        if key not in known:
            raise ValueError(f"there is no method {name!r}. {suggest(key, known)[:-1]}")
        return key

    @property
    def label(self) -> str:
        return self.name or self.method

    @property
    def implementation(self) -> Method:
        if self.method in _REID_BASELINES:
            return get_method(FedBPrompt.name)
        return get_method(UNTUNED.get(self.method, self.method))

    @property
    def trained(self) -> Trained:
        return self.train or ("weights" if self.method in _REID_BASELINES else "prompts")

    @property
    def parsed_options(self) -> Record:
        recipe = {PRESET: "paper"} if self.method in _REID_BASELINES else {}
        return parse_settings(self.implementation.options_type, recipe | self.options)


class Experiment(Record):
    title: str = ""
    """For the table and the curves."""
    data: list[Path] = Field(min_length=1)
    """A folder; for ReID, one for each site. `--data` may give it instead."""
    backbone: str | None = None
    """A model's name or path. Default: as for `export`."""
    size: Size | None = None
    """The input size, written as `"HxW"`. Default: as for `export`."""
    stride: int | None = Field(default=None, ge=1)
    """The patch stride. Default: the backbone's own."""
    holdout: float = Field(default=0.5, ge=0, le=1)
    """The share kept for scoring, if the data has no split."""
    validation: bool = False
    """Score on a fifth of the training data, and leave the test data unread."""
    split: SplitConfig = SplitConfig()
    """How the data is dealt to devices."""
    rounds: int | None = Field(default=None, ge=1)
    """How many each run takes. Default: 10, or 1 for `gpr-niam`."""
    participation: float = Field(default=1.0, gt=0, le=1)
    """The share of devices in each round."""
    score_every: int = Field(default=1, ge=1)
    """Rounds between scores. The last is always scored."""
    seeds: list[int] = Field(default=[0], min_length=1)
    """Each decides the partition, the first prompts, the participants and the batches."""
    tuning: dict[str, Any] = Field(default_factory=dict)
    """Tuning settings, for every run whose method has them."""
    runs: list[Run] = Field(min_length=1)
    """What is compared."""

    @property
    def classifies(self) -> bool:
        return isinstance(self.runs[0].implementation, ClassifyingMethod)

    def rounds_of(self, run: Run) -> int:
        if run.method in UNTUNED:
            return 0
        return run.rounds or self.rounds or run.implementation.default_rounds or _DEFAULT_ROUNDS

    def tuning_of(self, run: Run) -> TuningSettings:
        kind = run.implementation.tuning_type
        shared = {key: value for key, value in self.tuning.items() if key in kind.setting_names()}
        if run.method not in _REID_BASELINES:
            typed = shared | run.tuning
            is_careful = run.labels == "tracks"  # whose labels may be wrong
            return parse_settings(kind, run.implementation.careful(typed) if is_careful else typed)
        values = {PRESET: "paper", "objective": run.method} | shared | run.tuning
        if values["objective"] != run.method:
            raise FedPromptError(f"The method {run.method} is its own objective. Remove objective.")
        return parse_settings(kind, values)

    def seeds_of(self, run: Run) -> list[int]:
        return run.seeds or self.seeds


def read_experiment(path: Path, overrides: Mapping[str, Any]) -> Experiment:
    """Check all of the file before any work starts. Its paths are relative to its own folder."""
    fields = _tidy(read_toml(path))
    with inside(path):
        if isinstance(data := fields.get("data"), str | list):
            folders = [data] if isinstance(data, str) else data
            fields["data"] = [path.parent / Path(str(folder)).expanduser() for folder in folders]
        if isinstance(name := fields.get("backbone"), str) and (path.parent / name).exists():
            fields["backbone"] = str(path.parent / name)
        if isinstance(size := fields.get("size"), str | int):
            fields["size"] = parse_size(str(size))
    fields["split"] = _table(SplitConfig, fields.get("split", {}), f"{path}, [split]")
    if isinstance(runs := fields.get("runs"), list):
        fields["runs"] = [_table(Run, run, f"{path}, run {n}") for n, run in enumerate(runs, 1)]
    experiment = _table(Experiment, fields | dict(overrides), path)
    _check_together(experiment, path)
    return experiment


def _check_together(experiment: Experiment, path: Path) -> None:
    runs = experiment.runs
    for run in runs:
        with inside(f"{path}, run {run.label!r}"):
            _ = run.parsed_options, experiment.tuning_of(run)
            if isinstance(run.implementation, ClassifyingMethod) != experiment.classifies:
                raise FedPromptError("One experiment cannot both classify and re-identify.")
            if experiment.split.novel_share and not run.implementation.uses_text:
                raise FedPromptError("Only the methods that use CLIP can name novel classes.")
            if experiment.classifies and (run.train or run.alone or run.labels == "tracks"):
                raise FedPromptError("train, alone and labels are for ReID. Remove them.")
            if run.labels == "tracks" and run.trained not in ("prompts", "neck"):
                raise FedPromptError("Tracks tune prompts only. Remove labels, or train.")
            if run.trained == "neck" and not dict(run.parsed_options)["neck"]:
                raise FedPromptError("There is no neck to train. Set the option neck above 0.")
            if len(set(seeds := experiment.seeds_of(run))) < len(seeds):
                raise FedPromptError("A seed is repeated, which would shrink the spread. Keep one.")
            if sum(other.label == run.label for other in runs) > 1:
                raise FedPromptError("Another run has this name. Give each a name of its own.")
    known = sorted({key for run in runs for key in run.implementation.tuning_type.setting_names()})
    for key in experiment.tuning.keys() - set(known):
        raise FedPromptError(f"{path}, [tuning]: Unknown setting {key!r}. {suggest(key, known)}")
    if not experiment.split.score_sources and (
        experiment.classifies or not experiment.split.leave_out
    ):
        raise FedPromptError(f"{path}, [split]: score_sources is for ReID with leave_out.")


def _table(kind: type[R], values: object, place: object) -> R:
    with inside(place):
        if not isinstance(values, dict):
            raise FedPromptError("This must be a table of KEY = VALUE lines.")
        return parse_settings(kind, values)


def _tidy(value: Any, key: str = "") -> Any:
    """Letter case and stray spaces matter only in names and paths."""
    if isinstance(value, dict):
        keys = {name: tidy_key(name) for name in value}
        return {keys[name]: _tidy(item, keys[name]) for name, item in value.items()}
    if isinstance(value, list):
        return [_tidy(item, key) for item in value]
    if isinstance(value, str):
        return (
            value.strip() if key in ("title", "name", "data", "backbone") else value.strip().lower()
        )
    return value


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

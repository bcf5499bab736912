"""The computing in a trial: the device's tuner, the aggregator's step, and scoring."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, cast

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.records import Record
from fedprompt.data.crops import Crops
from fedprompt.data.labelled import Labelled
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.inference.tasks import open_runner
from fedprompt.edge_runtime.learning.tuner import Tuned, Tuner
from fedprompt.experiments.config import Experiment, Run, Trained
from fedprompt.experiments.fleet import Fleet, Scores
from fedprompt.experiments.full_parameter import served, to_train
from fedprompt.experiments.unlabelled import Tracked
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts, PromptsHeader, Update
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods import method_of, options_of
from fedprompt.methods.averaging import Averaging
from fedprompt.model.towers import Towers

_SERVING_BATCH = 32


class Recipe(Record):
    """The settings that a trial's steps depend on."""

    seed: int
    tuning: dict[str, Any]
    trained: Trained
    from_tracks: bool
    rule: Averaging

    @classmethod
    def of(cls, experiment: Experiment, run: Run, seed: int) -> "Recipe":
        return cls(
            seed=seed,
            tuning=experiment.tuning_of(run).model_dump(mode="json", exclude_unset=True),
            trained=run.trained,
            from_tracks=run.labels == "tracks",
            rule=Averaging(**run.model_dump(include=set(Averaging.model_fields))),
        )


class Steps(Protocol):
    """A trial's computing, wherever it runs. A step's result follows from its arguments alone."""

    header: PromptsHeader  # of the first prompts

    def first_tensors(self) -> Tensors:
        """The global tensors before round 1."""

    def tune(
        self, prompts: Prompts, local_states: Mapping[str, Tensors]
    ) -> Iterator[tuple[str, Tuned]]:
        """Tune on each of these devices."""

    def aggregate(self, prompts: Prompts, updates: Mapping[str, Update]) -> Prompts:
        """Close a round."""

    def score(
        self, prompts: Prompts | None, local_states: Mapping[str, Tensors]
    ) -> dict[str, Scores]:
        """Score each of these test sets."""


class LoadedBundle:
    """A run's engine and towers, which its trials share."""

    def __init__(self, bundle: Bundle, recipe: Recipe, threads: int | None) -> None:
        self.bundle = bundle
        self.threads = threads
        self.tuning = method_of(bundle).tuning_type.model_validate(recipe.tuning)

    @cached_property
    def model(self) -> Runner:
        return open_runner(self.bundle, threads=self.threads, batch_size=_SERVING_BATCH)

    @cached_property
    def towers(self) -> Towers:
        return Towers.load(self.bundle, self.threads, resources=self.tuning)


class LocalSteps:
    """A trial's steps in this process, which may be a worker of a cluster."""

    def __init__(self, loaded: LoadedBundle, fleet: Fleet, recipe: Recipe) -> None:
        self.header = first_prompts(loaded.bundle, "0", {}).header
        self._loaded = loaded
        self._fleet = fleet
        self._recipe = recipe
        self._tuners: dict[str, Tuner] = {}  # kept, as they hold their images' features

    def first_tensors(self) -> Tensors:
        bundle = self._loaded.bundle
        options = options_of(bundle, first_prompts(bundle, "0", {}))
        first = method_of(bundle).first_tensors(self._loaded.towers, options, self._recipe.seed)
        return to_train(first, self._recipe.trained, bundle)

    def tune(
        self, prompts: Prompts, local_states: Mapping[str, Tensors]
    ) -> Iterator[tuple[str, Tuned]]:
        for name, local_state in local_states.items():
            if name not in self._tuners:
                self._tuners[name] = self._new_tuner(name)
            yield name, self._tuners[name].tune(prompts, local_state)

    def aggregate(self, prompts: Prompts, updates: Mapping[str, Update]) -> Prompts:
        return next_prompts(
            self._loaded.bundle,
            prompts,
            updates,
            updates.__getitem__,
            rule=self._recipe.rule,
            towers=self._loaded.towers,
        )

    def score(
        self, prompts: Prompts | None, local_states: Mapping[str, Tensors]
    ) -> dict[str, Scores]:
        with served(self._loaded.model, prompts, self._loaded.threads) as (model, live):
            return {
                test_set: self._fleet.score(test_set, model, live, local_state)
                for test_set, local_state in local_states.items()
            }

    def _new_tuner(self, name: str) -> Tuner:
        loaded = self._loaded
        seed = self._recipe.seed
        items: Sequence[Labelled] | Tracked = self._fleet.training[name]
        if self._recipe.from_tracks:
            items = Tracked(cast(Crops, items), cast(Embedder, loaded.model), seed)
        return Tuner(loaded.model, loaded.towers, items, loaded.tuning, name=name, seed=seed)

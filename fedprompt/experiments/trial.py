"""One run with one seed: rounds by the aggregator's rules, tuned by the device's tuner.

A trial computes a checkpoint for each round, and leaves storing it to its caller. So it can run on
a machine that does not see the folder of results.
"""

import logging
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TypeAlias, cast

import numpy as np
import safetensors.numpy
import torch

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.rounds.round import Round, Rules
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.architecture import BLOCKED
from fedprompt.core.files import read_bytes, write_atomically
from fedprompt.core.records import Record, Versioned
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.crops import Crops, Labelled
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.inference.tasks import open_runner
from fedprompt.edge_runtime.learning.tuner import Tuner
from fedprompt.experiments.config import Experiment, Harm, Run, Trained
from fedprompt.experiments.fleet import Fleet, Scores
from fedprompt.experiments.unlabelled import Tracked
from fedprompt.formats.bundle import WEIGHTS, Bundle
from fedprompt.formats.prompts import BACKBONE, Prompts, Update
from fedprompt.formats.tensorfile import Tensors, decode_tensors, encode_tensors, prefixed, under
from fedprompt.methods import method_of, options_of
from fedprompt.methods.base import TuningSettings
from fedprompt.model.towers import Towers

log = logging.getLogger(__name__)

# For each run, its bundle and its unfinished trials. A bundle is deleted when the next is taken.
ExportedRuns: TypeAlias = Iterable[tuple[Bundle, list["Trial"]]]

_GLOBAL = "global/"
_SERVING_BATCH = 32
_CLAIMED_SAMPLES = 1_000_000
_REVERSAL = -10


class Point(Record):
    """A fleet's scores after one round."""

    round: int
    bytes_sent: int  # by all devices, up to this round
    scores: dict[str, float]


class Checkpoint(Versioned):
    """How far a trial has got. Its file also holds the tensors that the next round needs."""

    round: int = 0
    bytes_sent: int = 0
    curve: list[Point] = []  # noqa: RUF012 (pydantic copies it)


@dataclass
class Models:
    """A run's engine and towers, which its trials share. Each is loaded when first used."""

    bundle: Bundle
    tuning: TuningSettings
    threads: int | None

    @cached_property
    def runner(self) -> Runner:
        return open_runner(self.bundle, threads=self.threads, batch_size=_SERVING_BATCH)

    @cached_property
    def towers(self) -> Towers:
        return Towers.load(self.bundle, self.threads, resources=self.tuning)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One run of an experiment, with one seed, on one fleet."""

    label: str
    path: Path  # its checkpoint, named after everything that decides the result
    experiment: Experiment
    run: Run
    seed: int
    fleet: Fleet

    @property
    def rounds(self) -> int:
        return self.experiment.rounds_of(self.run)

    @property
    def tuning(self) -> TuningSettings:
        return self.experiment.tuning_of(self.run)

    def stored(self) -> bytes | None:
        """Read the last checkpoint, if there is one."""
        return read_bytes(self.path, math.inf) if self.path.exists() else None

    def store(self, checkpoint: bytes) -> None:
        """Write a checkpoint, and log its round with any scores."""
        write_atomically(self.path, checkpoint)
        done = self._decode(checkpoint)[0]
        if done.round:
            scores = next((point.scores for point in done.curve if point.round == done.round), {})
            shown = "".join(f", {key} {value:.1f}" for key, value in scores.items())
            log.info("%s: round %d of %d%s", self.label, done.round, self.rounds, shown)

    def finished_curve(self) -> list[Point]:
        """Read the scores by round. They are empty until the last round is done."""
        curve = self._decode(self.stored())[0].curve
        return curve if curve and curve[-1].round == self.rounds else []

    def checkpoints(self, models: Models, start: bytes | None) -> Iterator[bytes]:
        """Run the rounds that follow the checkpoint `start`, and yield one for each."""
        if not self.rounds:
            untuned = Point(round=0, bytes_sent=0, scores=self._score(models, None, {}))
            yield encode_tensors(Checkpoint(curve=[untuned]), {})
            return
        done, stored = self._decode(start)
        devices = self.fleet.training
        header = first_prompts(models.bundle, "0", {}).header
        prompts = Prompts.create(
            header.model_copy(update={"round": done.round}),
            under(_GLOBAL, stored) or self._first_tensors(models),
        )
        local = {name: under(f"{index}/", stored) for index, name in enumerate(devices)}
        tuner_of = cache(partial(self._new_tuner, models))  # each holds its images' features
        sample = max(1, round(self.experiment.participation * len(devices)))
        rules = Rules(rounds=self.rounds, sample=sample, seed=self.seed)
        state = Round(rules=rules, number=done.round + 1, present=frozenset(devices))
        spoilers = seeded_rng(self.seed, "harmful").permutation(sorted(devices))[: self.run.harmful]
        while not state.run_is_over:
            state = state.invite(now=0)
            updates: dict[str, Update] = {}
            for name in sorted(state.awaited):
                tuned = tuner_of(name).tune(prompts, local[name])
                updates[name], local[name] = tuned.update, tuned.local_state
                if name in spoilers:
                    rng = seeded_rng(self.seed, "harm", name, state.number)
                    updates[name] = harmful(tuned.update, prompts, self.run.harm, rng)
                state = state.answer(name)
            prompts = next_prompts(
                models.bundle,
                prompts,
                updates,
                updates.__getitem__,
                rule=self.run,
                towers=models.towers,
            )
            sent = done.bytes_sent + sum(len(update.encode()) for update in updates.values())
            curve = done.curve
            if state.number % self.experiment.score_every == 0 or state.number == self.rounds:
                scores = self._score(models, prompts, local)
                curve = [*curve, Point(round=state.number, bytes_sent=sent, scores=scores)]
            done = Checkpoint(round=state.number, bytes_sent=sent, curve=curve)
            state = state.following()
            kept = prefixed(_GLOBAL, prompts.tensors)
            for index, name in enumerate(devices):
                kept |= prefixed(f"{index}/", local[name])
            yield encode_tensors(done, {} if state.run_is_over else kept)

    def _first_tensors(self, models: Models) -> Tensors:
        bundle = models.bundle
        options = options_of(bundle, first_prompts(bundle, "0", {}))
        first = method_of(bundle).first_tensors(models.towers, options, self.seed)
        return to_train(first, self.run.trained, bundle)

    def _new_tuner(self, models: Models, name: str) -> Tuner:
        items: Sequence[Labelled] | Tracked = self.fleet.training[name]
        if self.run.labels == "tracks":
            items = Tracked(cast(Crops, items), cast(Embedder, models.runner), self.seed)
        return Tuner(models.runner, models.towers, items, models.tuning, name=name, seed=self.seed)

    def _score(self, models: Models, prompts: Prompts | None, local: dict[str, Tensors]) -> Scores:
        with served(models.runner, prompts, models.threads) as (runner, live):
            each = {
                name: self.fleet.score(name, runner, live, local.get(name, {}))
                for name in self.fleet.test_sets
            }
        return self.fleet.join(each)

    def _decode(self, checkpoint: bytes | None) -> tuple[Checkpoint, Tensors]:
        if checkpoint is None:
            return Checkpoint(), {}
        remedy = "Delete it, and that trial will start again."
        return decode_tensors(Checkpoint, checkpoint, self.path, remedy)


def run_here(runs: ExportedRuns, threads: int | None = None) -> None:
    """Run each trial to its end in this process, one after another."""
    for bundle, trials in runs:
        models = Models(bundle, trials[0].tuning, threads)
        for trial in trials:
            for checkpoint in trial.checkpoints(models, trial.stored()):
                trial.store(checkpoint)
        del models  # or it would be in memory while the next bundle is exported


def harmful(update: Update, start: Prompts, harm: Harm, rng: np.random.Generator) -> Update:
    """Spoil an update with standard normal values, or ten times its change backwards.

    Either kind claims to come from much data.
    """
    tensors = update.expanded(start).tensors
    for name in sorted(tensors.keys() & start.tensors.keys()):
        before = start.tensors[name]
        if harm == "random":
            tensors[name] = rng.standard_normal(before.shape, np.float32)
        else:
            tensors[name] = before + _REVERSAL * (tensors[name] - before)
    header = update.header.model_copy(update={"samples": _CLAIMED_SAMPLES})
    return replace(update, header=header, tensors=tensors)


def to_train(first: Tensors, trained: Trained, bundle: Bundle) -> Tensors:
    """Adapt the first tensors to what is trained. Only in a trial do weights travel among them."""
    if trained in ("weights", "neck"):
        first = first | {"bias": np.full_like(first["bias"], BLOCKED)}
    if trained in ("weights", "both"):
        first = first | prefixed(BACKBONE, safetensors.numpy.load_file(bundle.folder / WEIGHTS))
    return first


@contextmanager
def served(
    model: Runner, prompts: Prompts | None, threads: int | None
) -> Iterator[tuple[Runner, Prompts | None]]:
    """An engine for these prompts. Trained weights need a new export, as they would in a fleet."""
    if prompts is None or not (weights := under(BACKBONE, prompts.tensors)):
        yield model, prompts
        return
    # These take seconds to import, which most of a cluster's workers can save.
    from fedprompt.export import export_bundle
    from fedprompt.trainer.backbones import Backbone

    architecture = model.bundle.transformer
    backbone = Backbone(
        name="the trained backbone",
        architecture=architecture,
        weights={name: torch.tensor(weight) for name, weight in weights.items()},
        antialias_positions=False,  # its size stays
    )
    with tempfile.TemporaryDirectory(prefix="fedprompt-simulate-") as scratch:
        options = prompts.header.options
        bundle = export_bundle(backbone, Path(scratch), size=architecture.size, options=options)
        header = prompts.header.model_copy(update={"fingerprint": bundle.manifest.fingerprint})
        own = {name: prompts.tensors[name] for name in bundle.spec.shapes}
        yield Embedder(bundle, threads=threads), Prompts.create(header, own)

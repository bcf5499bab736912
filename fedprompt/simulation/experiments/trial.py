"""One run with one seed: rounds by the aggregator's rules, tuned by the device's tuner."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.rounds.round import Round, Rules
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.files import read_bytes, write_atomically
from fedprompt.core.prompts import Prompts, Update
from fedprompt.core.records import Record, Versioned
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.tensorfile import Tensors, decode_tensors, encode_tensors, prefixed, under
from fedprompt.data.crops import Crops
from fedprompt.data.labelled import Labelled
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.training.tuner import Tuner
from fedprompt.methods import method_of, options_of
from fedprompt.methods.averaging import Averaging
from fedprompt.methods.base import TuningSettings
from fedprompt.model.towers import Towers
from fedprompt.simulation.experiments.config import Trained
from fedprompt.simulation.experiments.fleet import Fleet
from fedprompt.simulation.experiments.full_parameter import served, to_train
from fedprompt.simulation.experiments.harm import Harm, harmful
from fedprompt.simulation.experiments.unlabelled import Tracked

log = logging.getLogger(__name__)

_GLOBAL = "global/"


class Point(Record):
    round: int
    bytes_sent: int  # by all devices, up to this round
    scores: dict[str, float]


class Checkpoint(Versioned):
    round: int = 0
    bytes_sent: int = 0
    curve: list[Point] = []  # noqa: RUF012 (pydantic copies it)


@dataclass(frozen=True, kw_only=True)
class Trial:
    label: str
    path: Path  # its checkpoint, named after everything that decides the result
    fleet: Fleet
    tuning: TuningSettings
    seed: int
    rounds: int
    participation: float
    score_every: int
    trained: Trained
    from_tracks: bool
    rule: Averaging
    harmful: int
    harm: Harm
    threads: int | None

    def finished_curve(self) -> list[Point] | None:
        curve = self._load()[0].curve
        return curve if curve and curve[-1].round == self.rounds else None

    def run(self, model: Runner, towers: Towers) -> list[Point]:
        """Carry on from the last round that was completed."""
        if not self.rounds:
            scores = self.fleet.score(model, None, {})
            return self._save(Checkpoint(curve=[Point(round=0, bytes_sent=0, scores=scores)]), {})
        done, stored = self._load()
        bundle, devices = model.bundle, self.fleet.training
        prompts = first_prompts(bundle, "0", {})
        if not (tensors := under(_GLOBAL, stored)):
            first = method_of(bundle).first_tensors(towers, options_of(bundle, prompts), self.seed)
            tensors = to_train(first, self.trained, bundle)
        prompts = Prompts.create(prompts.header.model_copy(update={"round": done.round}), tensors)
        local = {name: under(f"{index}/", stored) for index, name in enumerate(devices)}
        tuners = {
            name: Tuner(
                model, towers, self._items(own, model), self.tuning, name=name, seed=self.seed
            )
            for name, own in devices.items()
        }
        sample = max(1, round(self.participation * len(devices)))
        rules = Rules(rounds=self.rounds, sample=sample, seed=self.seed)
        state = Round(rules=rules, number=done.round + 1, present=frozenset(devices))
        spoilers = seeded_rng(self.seed, "harmful").permutation(sorted(devices))[: self.harmful]
        while not state.run_is_over:
            state = state.invite(now=0)
            updates: dict[str, Update] = {}
            for name in sorted(state.awaited):
                tuned = tuners[name].tune(prompts, local[name])
                updates[name], local[name] = tuned.update, tuned.local_state
                if name in spoilers:
                    rng = seeded_rng(self.seed, "harm", name, state.number)
                    updates[name] = harmful(updates[name], prompts, self.harm, rng)
                state = state.answer(name)
            prompts = next_prompts(
                bundle, prompts, state.answered, updates.__getitem__, rule=self.rule, towers=towers
            )
            sent = done.bytes_sent + sum(len(update.encode()) for update in updates.values())
            curve, scores = done.curve, {}
            if state.number % self.score_every == 0 or state.number == self.rounds:
                with served(model, prompts, self.threads) as (engine, live):
                    scores = self.fleet.score(engine, live, local)
                curve = [*curve, Point(round=state.number, bytes_sent=sent, scores=scores)]
            shown = "".join(f", {key} {value:.1f}" for key, value in scores.items())
            log.info("%s: round %d of %d%s", self.label, state.number, self.rounds, shown)
            done, state = (
                Checkpoint(round=state.number, bytes_sent=sent, curve=curve),
                state.following(),
            )
            kept: Tensors = {}
            if not state.run_is_over:
                kept = prefixed(_GLOBAL, prompts.tensors)
                for index, name in enumerate(devices):
                    kept |= prefixed(f"{index}/", local[name])
            self._save(done, kept)
        return done.curve

    def _items(self, own: Sequence[Labelled], model: Runner) -> Sequence[Labelled] | Tracked:
        if not self.from_tracks:
            return own
        return Tracked(cast(Crops, own), cast(Embedder, model), self.seed)

    def _load(self) -> tuple[Checkpoint, Tensors]:
        if not self.path.exists():
            return Checkpoint(), {}
        remedy = "Delete it, and that trial will start again."
        return decode_tensors(Checkpoint, read_bytes(self.path), self.path, remedy)

    def _save(self, done: Checkpoint, tensors: Tensors) -> list[Point]:
        write_atomically(self.path, encode_tensors(done, tensors))
        return done.curve

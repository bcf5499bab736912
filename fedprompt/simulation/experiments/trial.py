"""One run with one seed: rounds by the aggregator's rules, tuned by the device's tuner."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedprompt.broker.closing import next_prompts
from fedprompt.broker.rounds import Round, Rules
from fedprompt.broker.store import first_prompts
from fedprompt.core.files import read_bytes, write_atomically
from fedprompt.core.prompts import Prompts, Update
from fedprompt.core.records import Record, Versioned
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.tensorfile import Tensors, decode_tensors, encode_tensors, prefixed, under
from fedprompt.edge_runtime.runner import Runner
from fedprompt.edge_runtime.tuner import Tuner
from fedprompt.methods import method_of, options_of
from fedprompt.methods.base import TuningSettings
from fedprompt.model.towers import Towers
from fedprompt.simulation.experiments.config import Trained
from fedprompt.simulation.experiments.fleet import Fleet
from fedprompt.simulation.experiments.full_parameter import served, to_train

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
            name: Tuner(model, towers, items, self.tuning, name=name, seed=self.seed)
            for name, items in devices.items()
        }
        state = Round(rules=Rules(rounds=self.rounds), number=done.round + 1)
        while not state.run_is_over:
            state = self._with_participants(state, list(devices)).open_if_ready(now=0)
            updates: dict[str, Update] = {}
            for name in sorted(state.awaited):
                tuned = tuners[name].tune(prompts, local[name])
                updates[name], local[name] = tuned.update, tuned.local_state
                state = state.answer(name)
            prompts = next_prompts(
                bundle, prompts, state.answered, updates.__getitem__, towers=towers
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

    def _with_participants(self, state: Round, devices: Sequence[str]) -> Round:
        count = max(1, round(self.participation * len(devices)))
        order = seeded_rng(self.seed, "participants", state.number).permutation(len(devices))
        for rank, index in enumerate(order):
            state = state.arrive(devices[index]) if rank < count else state.leave(devices[index])
        return state

    def _load(self) -> tuple[Checkpoint, Tensors]:
        if not self.path.exists():
            return Checkpoint(), {}
        remedy = "Delete it, and that trial will start again."
        return decode_tensors(Checkpoint, read_bytes(self.path), self.path, remedy)

    def _save(self, done: Checkpoint, tensors: Tensors) -> list[Point]:
        write_atomically(self.path, encode_tensors(done, tensors))
        return done.curve

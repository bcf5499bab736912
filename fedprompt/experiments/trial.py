"""One run with one seed: rounds by the aggregator's rules, tuned by the device's tuner."""

import logging
from dataclasses import dataclass
from pathlib import Path

from fedprompt.broker.rounds.round import Round, Rules
from fedprompt.core.files import read_bytes, write_atomically
from fedprompt.core.records import Record, Versioned
from fedprompt.core.seeding import seeded_rng
from fedprompt.experiments.fleet import Fleet, Scores
from fedprompt.experiments.harm import Harm, harmful
from fedprompt.experiments.steps import Recipe, Steps
from fedprompt.formats.prompts import Prompts, Update
from fedprompt.formats.tensorfile import Tensors, decode_tensors, encode_tensors, prefixed, under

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
    """The order of the rounds and their checkpoint. `Steps` does the computing."""

    label: str
    path: Path  # its checkpoint, named after everything that decides the result
    fleet: Fleet
    recipe: Recipe
    rounds: int
    participation: float
    score_every: int
    harmful: int
    harm: Harm

    @property
    def devices_per_round(self) -> int:
        return max(1, round(self.participation * len(self.fleet.training)))

    def finished_curve(self) -> list[Point]:
        """Empty until the last round is done."""
        curve = self._load()[0].curve
        return curve if curve and curve[-1].round == self.rounds else []

    def run(self, steps: Steps) -> None:
        """Carry on from the last round that was completed."""
        if not self.rounds:
            scores = self._score(steps, None, {})
            self._save(Checkpoint(curve=[Point(round=0, bytes_sent=0, scores=scores)]), {})
            return
        done, stored = self._load()
        devices = self.fleet.training
        seed = self.recipe.seed
        header = steps.header.model_copy(update={"round": done.round})
        prompts = Prompts.create(header, under(_GLOBAL, stored) or steps.first_tensors())
        local = {name: under(f"{index}/", stored) for index, name in enumerate(devices)}
        rules = Rules(rounds=self.rounds, sample=self.devices_per_round, seed=seed)
        state = Round(rules=rules, number=done.round + 1, present=frozenset(devices))
        spoilers = seeded_rng(seed, "harmful").permutation(sorted(devices))[: self.harmful]
        while not state.run_is_over:
            state = state.invite(now=0)
            invited = {name: local[name] for name in sorted(state.awaited)}
            updates: dict[str, Update] = {}
            for name, tuned in steps.tune(prompts, invited):
                updates[name] = tuned.update
                local[name] = tuned.local_state
                if name in spoilers:
                    rng = seeded_rng(seed, "harm", name, state.number)
                    updates[name] = harmful(updates[name], prompts, self.harm, rng)
                state = state.answer(name)
            prompts = steps.aggregate(prompts, updates)
            sent = done.bytes_sent + sum(len(update.encode()) for update in updates.values())
            curve, scores = done.curve, {}
            if state.number % self.score_every == 0 or state.number == self.rounds:
                scores = self._score(steps, prompts, local)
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

    def _score(self, steps: Steps, prompts: Prompts | None, local: dict[str, Tensors]) -> Scores:
        states = {name: local.get(name, {}) for name in self.fleet.test_sets}
        return self.fleet.join(steps.score(prompts, states))

    def _load(self) -> tuple[Checkpoint, Tensors]:
        if not self.path.exists():
            return Checkpoint(), {}
        remedy = "Delete it, and that trial will start again."
        return decode_tensors(Checkpoint, read_bytes(self.path), self.path, remedy)

    def _save(self, done: Checkpoint, tensors: Tensors) -> None:
        write_atomically(self.path, encode_tensors(done, tensors))

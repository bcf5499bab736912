"""When a round opens and closes. Pure: MQTT, the clock and the disk belong to the caller."""

from dataclasses import dataclass, replace
from functools import cached_property

from pydantic import Field, model_validator

from fedprompt.core.errors import brief_list
from fedprompt.core.records import Record
from fedprompt.core.seeding import seeded_rng


class Rules(Record):
    """Who takes part in a round, and when it closes."""

    min_clients: int = Field(default=1, ge=1)
    deadline_s: float = Field(default=600.0, gt=0)
    rounds: int | None = Field(default=None, ge=1)  # None: without end
    sample: int | None = Field(default=None, ge=1)  # devices a round; None: all
    seed: int = 0  # of the sampling

    @model_validator(mode="after")
    def _check_sample(self) -> "Rules":
        if self.sample is not None and self.sample < self.min_clients:
            raise ValueError(
                "--devices-per-round below --min-clients could never close a round; raise it"
            )
        return self


@dataclass(frozen=True, kw_only=True)
class Round:
    """The round being gathered. It knows only of devices that tune."""

    rules: Rules
    number: int = 1
    paused: bool = False
    opened_at: float | None = None
    present: frozenset[str] = frozenset()
    invited: frozenset[str] = frozenset()
    answered: frozenset[str] = frozenset()
    refused: frozenset[str] = frozenset()

    @property
    def run_is_over(self) -> bool:
        return self.rules.rounds is not None and self.number > self.rules.rounds

    @property
    def is_open(self) -> bool:
        return self.opened_at is not None

    @cached_property
    def awaited(self) -> frozenset[str]:
        return self.invited - self.answered - self.refused

    def arrive(self, *devices: str) -> "Round":
        newcomers = frozenset(devices) - self.present
        return replace(self, present=self.present | newcomers) if newcomers else self

    def lose(self, device: str) -> "Round":
        """Note that a device went silent. It may be restarting, so it has until the deadline."""
        return replace(self, present=self.present - {device})

    def leave(self, device: str) -> "Round":
        """Stop waiting for a device that said goodbye. An update that it sent still counts."""
        if device not in self.present and device not in self.invited:
            return self
        return replace(self, present=self.present - {device}, invited=self.invited - {device})

    def answer(self, device: str) -> "Round":
        if not self.is_open:
            return self
        return replace(self, answered=self.answered | {device}, refused=self.refused - {device})

    def refuse(self, device: str) -> "Round":
        if not self.is_open or device in self.answered:
            return self
        return replace(self, refused=self.refused | {device})

    def withdraw(self, device: str) -> "Round":
        """Stop counting a device's update, which turned out to be unusable."""
        return replace(self, answered=self.answered - {device})

    def pardon(self, device: str) -> "Round":
        """Await a refused device again."""
        return replace(self, refused=self.refused - {device}) if device in self.refused else self

    def invite(self, now: float) -> "Round":
        """Open once enough devices are here, and fill free places at random while open."""
        if self.is_open and not self.present and not self.answered:
            return replace(self, opened_at=now)  # or the first to return would close it alone
        if not self.is_open:
            if self.run_is_over or self.paused or len(self.present) < self.rules.min_clients:
                return self
            return replace(self, opened_at=now).invite(now)
        if self.rules.sample is None or self.is_stuck(now):
            others = self.present - self.invited
        else:
            others = self._draw(self.rules.sample - len(self.awaited) - len(self.answered))
        return replace(self, invited=self.invited | others) if others else self

    def _draw(self, places: int) -> frozenset[str]:
        if places <= 0 or not (names := sorted(self.present - self.invited)):
            return frozenset()
        order = seeded_rng(self.rules.seed, "participants", self.number).permutation(len(names))
        return frozenset(names[index] for index in order[:places])

    def can_close(self, now: float) -> bool:
        enough = len(self.answered) >= self.rules.min_clients
        return enough and (not self.awaited or self.is_overdue(now))

    def is_overdue(self, now: float) -> bool:
        return self.opened_at is not None and now - self.opened_at >= self.rules.deadline_s

    def is_stuck(self, now: float) -> bool:
        """Past its deadline, with too few updates to close."""
        return self.is_overdue(now) and len(self.answered) < self.rules.min_clients

    def following(self) -> "Round":
        return Round(rules=self.rules, number=self.number + 1, present=self.present)

    def waiting_for(self, now: float) -> str:
        """Say what holds the round up."""
        needed = self.rules.min_clients
        if self.paused:
            return "Paused by a rollback. To go on, run `fedprompt rollback --to ROUND`"
        if not self.is_open:
            here = f": {brief_list(sorted(self.present))}" if self.present else ""
            return (
                f"Round {self.number}: waiting for devices with data, "
                f"{len(self.present)} of {needed} here{here}"
            )
        if self.can_close(now):
            return f"Round {self.number}: aggregating {brief_list(sorted(self.answered))}"
        names = [name if name in self.present else f"{name} (offline)" for name in self.awaited]
        text = f"Round {self.number}: waiting for {brief_list(sorted(names)) or 'more devices'}"
        if self.is_overdue(now) or not names:
            late = "the deadline has passed, but " if self.is_overdue(now) else ""
            return f"{text}; {late}only {len(self.answered)} of {needed} needed updates are in"
        return text

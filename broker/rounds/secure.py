"""Driving a secure round: when each step has waited long enough, and what happens if it fails.

Too few devices before the last step: a new attempt, with new keys. After shares may have been
revealed, no device joins another attempt, so the round ends with the prompts as they were.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING

from fedprompt.broker.limits import check_change
from fedprompt.broker.rounds.aggregation import Folding, prompts_after
from fedprompt.broker.rounds.coordinator import Coordinator, Policy
from fedprompt.broker.rounds.round import Round
from fedprompt.broker.storage.archive import Summary
from fedprompt.broker.storage.inbox import Inbox, MaskedInbox, Receipt, stored_attempt
from fedprompt.broker.storage.store import Store
from fedprompt.core.errors import FedPromptError, brief_list
from fedprompt.core.workers import Supervisor
from fedprompt.formats.prompts import Prompts
from fedprompt.methods.summands import Summands
from fedprompt.protocol.secure.attempt import Attempt
from fedprompt.protocol.secure.messages import MAX_DEVICES, Answer

if TYPE_CHECKING:
    from fedprompt.protocol.secure.signing import Signer

log = logging.getLogger(__name__)

_WANTED = {
    "keys": "keys, which follow tuning",
    "shares": "shares",
    "masked": "masked updates",
    "confirm": "confirmations",
    "reveal": "shares to unmask the sum",
}


class _SpoiltSumError(FedPromptError):
    """The sum is of no use, and unmasking it again would not mend it."""


class SecureCoordinator(Coordinator):
    """A coordinator that learns only the sum of a round's updates."""

    inbox: MaskedInbox
    attempt: Attempt
    _answers: dict[str, Answer]  # to the current step
    _failure: str | None  # why the round ends without a sum

    def __init__(
        self,
        store: Store,
        policy: Policy,
        pool: Executor,
        supervisor: Supervisor,
        wake: Callable[[], None],
        signer: Signer | None = None,
    ) -> None:
        self._signer = signer
        self._step_began_at = 0.0
        super().__init__(store, policy, pool, supervisor, wake)
        keys = "sign their keys" if signer else "are not provisioned, so their keys are unsigned"
        log.info("Rounds are secure. Devices %s.", keys)

    @property
    def pending(self) -> frozenset[str]:
        """Whose answer to the current step is still wanted."""
        if not self.accepts_updates or self.attempt.can_unmask or self._failure:
            return frozenset()
        asked = self.round.invited if self.attempt.step == "keys" else self.attempt.asked
        return asked - self._answered - self.round.refused

    def awaits(self, device: str) -> bool:
        step = self.attempt.step
        is_in = step == "keys" or (step in ("shares", "masked") and device in self.attempt.asked)
        return is_in and super().awaits(device)

    def take(self, device: str, answer: Answer) -> bool:
        """Return whether it was wanted, or raise the reason for which the device is left out."""
        attempt = self.attempt
        if (answer.attempt, answer.step) != (attempt.name, attempt.step):
            return False
        if device not in self.pending:
            return False
        if answer.declined:
            raise FedPromptError(f"It left the secure round: {answer.declined!r}")
        attempt.check(device, answer, self._answers, self._signer)
        self._answers[device] = answer
        self._wake()
        return True

    def count(self, device: str, receipt: Receipt, now: float) -> None:
        """An update that comes after the survivors were named stays masked for good."""
        if self.attempt.step == "masked":
            super().count(device, receipt, now)

    def waiting_for(self, now: float) -> str:
        if not self.round.is_open:
            return super().waiting_for(now)
        if not self.accepts_updates:
            return f"Round {self.round.number}: unmasking the sum"
        names = brief_list(sorted(self.pending)) or "more devices"
        return (
            f"Round {self.round.number}: waiting for {_WANTED[self.attempt.step]}, from {names}; "
            f"{len(self._answered)} are in, and {self._needed} are needed"
        )

    @property
    def _answered(self) -> frozenset[str]:
        if self.attempt.step == "masked":
            return self.round.answered
        if self.attempt.step == "keys":  # a device that has since left would only drop out
            return self.round.awaited.intersection(self._answers)
        return frozenset(self._answers)

    @property
    def _needed(self) -> int:
        is_first = self.attempt.step == "keys"
        return self.policy.rules.min_clients if is_first else self.attempt.threshold

    def _gather(self, now: float) -> None:
        if self.attempt.step == "keys":
            self._invite(now)
        elif returned := (self.round.present & self.attempt.asked) - self.round.invited:
            self.round = replace(self.round, invited=self.round.invited | returned)
        if not (self.attempt.can_unmask or self._failure) and self.disk.may_write(now):
            with self.disk.guarded(now):
                self._end_step_if_due(now)
        if self._failure:
            self.round = replace(self.round, answered=frozenset(), invited=frozenset())
        if (self.attempt.can_unmask or self._failure) and self._aggregations.is_due:
            self._start_aggregation()

    def _end_step_if_due(self, now: float) -> None:
        step = self.attempt.step
        has_enough = len(self._answered) >= self._needed
        is_overdue = now - self._step_began_at >= self.policy.rules.deadline_s
        if step == "keys":
            is_overdue = self.round.is_overdue(now)
        # A device that said goodbye is not waited for, unless the round would be lost without it.
        expected = self.pending if step == "reveal" else self.pending & self.round.invited
        is_over = is_overdue or not expected
        if has_enough and (is_over or step in ("confirm", "reveal")):
            self._next_step(now)
        elif is_over and step != "keys":
            self._abandon(now)

    def _next_step(self, now: float) -> None:
        if self.attempt.step == "masked":
            attempt = self.attempt.after_updates(self.round.answered)
        else:
            answered = self._answered
            first = [device for device in self._answers if device in answered][:MAX_DEVICES]
            attempt = self.attempt.after({device: self._answers[device] for device in first})
        self.inbox.save(attempt)
        self.attempt = attempt
        self._answers = {}
        self._step_began_at = now

    def _abandon(self, now: float) -> None:
        reason = (
            f"Only {len(self._answered)} of {len(self.attempt.devices)} devices sent "
            f"{_WANTED[self.attempt.step]}, and {self._needed} must."
        )
        if self.attempt.step == "reveal":
            self._fail(reason)
            return
        self.inbox.save(Attempt.new(self.attempt.tuned_from))
        log.warning("Round %d is abandoned, and begins again. %s", self.round.number, reason)
        before = self.round
        self._begin(Round(rules=before.rules, present=before.present, refused=before.refused))
        self.closed = None
        self._invite(now)

    def _fail(self, reason: str) -> None:
        log.warning("Round %d is abandoned, and changes nothing. %s", self.round.number, reason)
        self._failure = reason

    def _open_inbox(self) -> Inbox:
        store = self._store
        start = store.latest
        self.attempt = stored_attempt(store.folder, start) or Attempt.new(start.digest)
        self._summands = Summands(store.bundle, start)
        self._answers = {}
        self._failure = None
        self._loss: float | None = None
        layout = self._summands.layout
        return MaskedInbox(store.folder, store.bundle, start, layout, self.attempt.name)

    def _resume(self) -> None:
        super()._resume()
        attempt = self.attempt
        if attempt.step != "keys" and not self.round.run_is_over:
            answered = self.round.answered & attempt.asked
            invited = self.round.invited | attempt.asked
            self.round = replace(self.round, opened_at=0.0, invited=invited, answered=answered)

    def _fold_in(self, device: str) -> None:
        """A masked update means nothing until the last step."""

    def _aggregate(self, inbox: Inbox, senders: frozenset[str], folding: Folding) -> Prompts:
        start = inbox.start
        if self._failure:
            return start.followed_by(start.tensors)
        cancelled = self._aggregations.stopping.is_set
        try:
            sums = self.attempt.unmasked(self._summands.layout, self.inbox.masked_by, cancelled)
            summed = self._summands.summed(sums, len(self.attempt.survivors))
            result = prompts_after(
                self._store.bundle, start, summed.averaged, totals=lambda: summed.totals
            )
            check_change(result.tensors, start, self.policy.limits, "The sum")
        except FedPromptError as error:
            raise _SpoiltSumError(str(error)) from error
        self._loss = summed.loss
        return result

    def _on_failure(self, error: BaseException) -> None:
        if isinstance(error, _SpoiltSumError):
            self._fail(str(error))
        else:
            super()._on_failure(error)

    def _summary(self, closed: Round, now: float) -> Summary:
        return super()._summary(closed, now).model_copy(update={"loss": self._loss})

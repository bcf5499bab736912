"""Driving a `Round`: inviting, counting and closing, each made durable. It knows no MQTT."""

import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from statistics import fmean

from fedprompt.broker.limits import ATTEMPTS, Limits
from fedprompt.broker.rounds.aggregation import Folding, next_prompts
from fedprompt.broker.rounds.round import Round, Rules
from fedprompt.broker.rounds.verdict import Votes
from fedprompt.broker.storage.archive import Summary, apply_pending_rollback
from fedprompt.broker.storage.inbox import Inbox, LostUpdateError, Receipt
from fedprompt.broker.storage.store import DiskHealth, Store
from fedprompt.core.errors import FedPromptError, brief_list
from fedprompt.core.records import Record
from fedprompt.core.workers import Supervisor
from fedprompt.formats.prompts import Prompts
from fedprompt.methods.averaging import Averaging

log = logging.getLogger(__name__)

_ARRIVING_SHARE = 0.005


class Policy(Record):
    """When rounds close, which updates they take, and how those are reduced."""

    rules: Rules = Rules()
    limits: Limits = Limits()
    averaging: Averaging = Averaging()
    secure: bool = False


@dataclass(frozen=True)
class _Aggregation:
    """A round as it was when its aggregation began in the background, and the outcome."""

    round: Round
    outcome: Future[Prompts]


class Coordinator:
    """Owns the open round, and moves it on."""

    round: Round
    inbox: Inbox
    _receipts: dict[str, Receipt]
    _saved_invited: frozenset[str]
    _folding: Folding

    def __init__(
        self,
        store: Store,
        policy: Policy,
        pool: Executor,
        supervisor: Supervisor,
        wake: Callable[[], None],  # called from the pool when an aggregation has ended
    ) -> None:
        self._store = store
        self.policy = policy
        self._pool = pool
        self._wake = wake
        self._aggregations = supervisor.worker("aggregation")
        self._clean_ups = supervisor.worker("disk clean-ups")
        self.disk = DiskHealth()
        self.votes = Votes(store.folder)
        self.closed: Round | None = None  # what gave the current prompts, in this process
        self.lost_updates: deque[str] = deque()  # devices that must be asked for theirs again
        self.fatal_error: FedPromptError | None = None  # which trying again did not mend
        self._closing: _Aggregation | None = None
        self._arrivals: set[str] = set()  # not yet in the round
        self._begin(Round(rules=policy.rules))
        self._resume()
        self._clear_old_updates()

    @property
    def accepts_updates(self) -> bool:
        """False while a round is being closed, as nothing more may be acknowledged for it."""
        return self._closing is None and not self._has_newer_prompts

    @property
    def _has_newer_prompts(self) -> bool:
        return self.inbox.start is not self._store.latest

    def awaits(self, device: str) -> bool:
        return self.accepts_updates and device in self.round.awaited

    def waiting_for(self, now: float) -> str:
        return self.round.waiting_for(now)

    def arrive(self, device: str) -> None:
        """Admit a device. Each change copies a set, so a large fleet's are made in groups."""
        if device not in self.round.present:
            self._arrivals.add(device)
            if len(self._arrivals) > len(self.round.present) * _ARRIVING_SHARE:
                self._admit_arrivals()

    def apply(self, change: Callable[[Round, str], Round], device: str) -> None:
        """Note what a device did, as in `apply(Round.leave, "door")`."""
        if device in self._arrivals:
            self._admit_arrivals()
        self.round = change(self.round, device)

    def count(self, device: str, receipt: Receipt, now: float) -> None:
        """Count an update that has reached the disk."""
        self.save_invitations(now)
        self._receipts[device] = receipt
        self.round = self.round.answer(device)
        self._fold_in(device)

    def advance(self, now: float) -> None:
        """Invite devices, and close the round when it can be. After an error, call it again."""
        self._admit_arrivals()
        if self.accepts_updates:
            self._gather(now)
        elif self._closing and self._closing.outcome.done() and not self._has_newer_prompts:
            self._end_aggregation(self._closing, now)
        self.follow_store(now)

    def follow_store(self, now: float) -> None:
        """Begin the next round if there are new prompts, from aggregation or a rollback."""
        if not self._has_newer_prompts:
            return
        self._begin(self.round.following())
        self.closed = self._closing.round if self._closing else None
        self._closing = None
        self._aggregations.recovered()
        self._pool.submit(self._clear_old_updates)
        self.round = self.round.invite(now)
        self.save_invitations(now)

    def roll_back_if_asked(self, now: float) -> None:
        """Apply any rollback. Only while `accepts_updates`, or a result would overwrite it."""
        with self.disk.guarded(now):
            if apply_pending_rollback(self._store.folder, self._store.archive):
                log.info("Rolled back, as round %d", self._store.latest.header.round)

    def tidy(self, now: float) -> None:
        self.save_invitations(now)
        if self._clean_ups.problem and self._clean_ups.is_due:
            self._pool.submit(self._clear_old_updates)

    def save_invitations(self, now: float) -> None:
        invited = self.round.invited
        if invited is not self._saved_invited and invited != self._saved_invited:
            with self.disk.guarded(now):
                self._store.save_invited(invited)
                self._saved_invited = invited

    def close(self) -> None:
        """End an aggregation that is under way. Its updates stay on disk."""
        self._aggregations.stopping.set()
        self._pool.shutdown(cancel_futures=True)
        self._clear_old_updates()

    def _admit_arrivals(self) -> None:
        self.round = self.round.arrive(*self._arrivals)
        self._arrivals.clear()

    def _gather(self, now: float) -> None:
        self._invite(now)
        if self.round.can_close(now) and self._aggregations.is_due:
            self._start_aggregation()

    def _invite(self, now: float) -> None:
        was_open = self.round.is_open
        self.round = self.round.invite(now)
        if not was_open:
            self.save_invitations(now)

    def _open_inbox(self) -> Inbox:
        return self._store.inbox(self.policy.limits)

    def _begin(self, state: Round) -> None:
        inbox = self._open_inbox()
        header = inbox.start.header
        paused = header.rollback is not None and header.rollback.paused
        self.round = replace(state, number=header.round + 1, paused=paused)
        self.inbox = inbox
        self._receipts = {}
        cancelled = self._aggregations.stopping.is_set
        self._folding = Folding(
            self._store.bundle, inbox.start, inbox.update_from, self._pool, cancelled
        )
        self._saved_invited = frozenset()
        self._failed_aggregations = 0

    def _resume(self) -> None:
        """Take up the round in which the last process stopped."""
        self._receipts = self.inbox.receipts()
        answered = frozenset(self._receipts)
        invited = self._store.invited() | answered
        if invited and not self.round.run_is_over:
            self.round = replace(self.round, opened_at=0.0, invited=invited, answered=answered)
        for device in sorted(self.round.answered):
            self._fold_in(device)

    def _fold_in(self, device: str) -> None:
        """The robust rules must see every update before they can weigh any."""
        if self.policy.averaging.aggregation == "mean" and device in self.round.answered:
            self._folding.add(device)

    def _start_aggregation(self) -> None:
        outcome = self._pool.submit(self._aggregate, self.inbox, self.round.answered, self._folding)
        self._closing = _Aggregation(self.round, outcome)
        outcome.add_done_callback(lambda _: self._wake())

    def _aggregate(self, inbox: Inbox, senders: frozenset[str], folding: Folding) -> Prompts:
        return next_prompts(
            self._store.bundle,
            inbox.start,
            senders,
            inbox.update_from,
            rule=self.policy.averaging,
            begun=folding.finish(),
            cancelled=self._aggregations.stopping.is_set,
        )

    def _end_aggregation(self, closing: _Aggregation, now: float) -> None:
        if error := closing.outcome.exception():
            self._closing = None  # so that updates and rollbacks are taken until the next attempt
            self._on_failure(error)
        elif self.disk.may_write(now):
            with self.disk.guarded(now):
                self._store.archive.add(closing.outcome.result(), self._summary(closing.round, now))
                _log_closed(closing.round)

    def _on_failure(self, error: BaseException) -> None:
        self._aggregations.failed(error)
        if isinstance(error, LostUpdateError):
            self._withdraw_lost_updates()
            return
        self._failed_aggregations += 1
        # Someone waits for a run that has an end, and a FedPromptError tells them what to mend.
        has_an_end = self.policy.rules.rounds is not None
        is_lasting = self._failed_aggregations >= ATTEMPTS
        if has_an_end and is_lasting and isinstance(error, FedPromptError):
            self.fatal_error = error

    def _withdraw_lost_updates(self) -> None:
        for device in sorted(self.round.answered - self.inbox.receipts().keys()):
            self.round = self.round.withdraw(device)
            self.lost_updates.append(device)

    def _summary(self, closed: Round, now: float) -> Summary:
        receipts = [self._receipts[device] for device in sorted(closed.answered)]
        losses = [receipt.loss for receipt in receipts if receipt.loss is not None]
        return Summary(
            round=closed.number,
            closed_at=time.time(),
            seconds=now - (closed.opened_at or 0),
            updates=len(receipts),
            missed=len(closed.awaited),
            refused=len(closed.refused),
            bytes=sum(receipt.size for receipt in receipts),
            loss=fmean(losses) if losses else None,
        )

    def _clear_old_updates(self) -> None:
        with self._clean_ups.attempt():
            self._store.clear_old_updates()


def _log_closed(closed: Round) -> None:
    missing = brief_list(sorted(closed.awaited))
    log.info(
        "Round %d closed with %s%s",
        closed.number,
        brief_list(sorted(closed.answered)) or "no update",
        f"; the deadline passed without {missing}" if missing else "",
    )

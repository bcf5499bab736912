"""Driving a `Round`: inviting, counting updates and closing, each made durable. It knows no MQTT."""

import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from statistics import fmean

from fedprompt.broker.limits import ATTEMPTS, Limits
from fedprompt.broker.rounds.round import Round, Rules
from fedprompt.broker.rounds.server_step import Failure, run_server_step
from fedprompt.broker.storage.archive import Summary
from fedprompt.broker.storage.disk import DiskHealth
from fedprompt.broker.storage.inbox import Receipt
from fedprompt.broker.storage.rollback import apply_pending_rollback
from fedprompt.broker.storage.store import Store
from fedprompt.core.errors import FedPromptError, StorageError, brief_list
from fedprompt.core.prompts import Prompts
from fedprompt.core.records import Record
from fedprompt.core.workers import Supervisor, describe
from fedprompt.methods.averaging import Averaging

log = logging.getLogger(__name__)


class Policy(Record):
    """When rounds close, which updates they take, and how those are reduced."""

    rules: Rules = Rules()
    limits: Limits = Limits()
    averaging: Averaging = Averaging()


@dataclass(frozen=True)
class _Closing:
    """A round as it was when its server step began, and that step's outcome."""

    round: Round
    outcome: Future[Prompts | Failure]


class Coordinator:
    """Owns the open round, and moves it on."""

    def __init__(
        self,
        store: Store,
        policy: Policy,
        pool: Executor,
        supervisor: Supervisor,
        wake: Callable[[], None],  # called from the pool when a server step has ended
    ) -> None:
        self._store = store
        self.policy = policy
        self._pool = pool
        self._wake = wake
        self._server_step = supervisor.worker("server step")
        self._clean_ups = supervisor.worker("disk clean-ups")
        self.disk = DiskHealth()
        self.closed: Round | None = None  # what gave the current prompts, in this process
        self.notices: deque[tuple[str, str]] = deque()  # a device, and what it is to be told
        self.fatal_error: FedPromptError | None = None  # which trying again did not mend
        self._closing: _Closing | None = None
        self._begin(Round(rules=policy.rules))
        self._resume()
        self._clear_old_updates()

    @property
    def accepts_updates(self) -> bool:
        """False while a round is being closed, as nothing more may be acknowledged for it."""
        return self._closing is None and self.inbox.start is self._store.latest

    def awaits(self, device: str) -> bool:
        return self.accepts_updates and device in self.round.awaited

    def apply(self, change: Callable[[Round, str], Round], device: str) -> None:
        """Note what a device did, as in `apply(Round.arrive, "door")`."""
        self.round = change(self.round, device)

    def count(self, device: str, receipt: Receipt, now: float) -> None:
        """Count an update that has reached the disk."""
        self.save_invitations(now)
        self._receipts[device] = receipt
        self.round = self.round.answer(device)

    def advance(self, now: float) -> None:
        """Invite devices, and close the round when it can be. After an error, call it again."""
        if self.accepts_updates:
            was_open = self.round.is_open
            self.round = self.round.invite(now)
            if not was_open:
                self.save_invitations(now)
            if self.round.can_close(now) and self._server_step.is_due:
                self._start_server_step()
        elif self._closing and self.inbox.start is self._store.latest:
            if self._closing.outcome.done() and self.disk.may_write(now):
                with self.disk.guarded(now):
                    self._end_server_step(self._closing, now)
        self.follow_store(now)

    def follow_store(self, now: float) -> None:
        """Begin the next round if there are new prompts, from a server step or a rollback."""
        if self.inbox.start is self._store.latest:
            return
        self._begin(self.round.following())
        self.closed = self._closing.round if self._closing else None
        self._closing = None
        self._server_step.recovered()
        self._pool.submit(self._clear_old_updates)
        self.round = self.round.invite(now)
        self.save_invitations(now)

    def roll_back_if_asked(self, now: float) -> None:
        if self.accepts_updates:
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
        """End a server step that is under way. Its updates stay on disk."""
        self._server_step.stopping.set()
        self._pool.shutdown(cancel_futures=True)
        self._clear_old_updates()

    def _begin(self, state: Round) -> None:
        inbox = self._store.inbox(self.policy.limits)
        header = inbox.start.header
        paused = header.rollback is not None and header.rollback.paused
        self.round: Round = replace(state, number=header.round + 1, paused=paused)
        self.inbox = inbox
        self._receipts: dict[str, Receipt] = {}
        self._saved_invited: frozenset[str] = frozenset()
        self._failed_steps = 0  # that no update was to blame for

    def _resume(self) -> None:
        """Take up the round in which the last process stopped."""
        self._receipts = self.inbox.receipts()
        answered = frozenset(self._receipts)
        invited = self._store.invited() | answered
        if invited and not self.round.run_is_over:
            self.round = replace(self.round, opened_at=0.0, invited=invited, answered=answered)

    def _start_server_step(self) -> None:
        outcome = self._pool.submit(
            run_server_step,
            self.inbox,
            sorted(self.round.answered),
            self.policy.averaging,
            self._server_step.stopping.is_set,
        )
        self._closing = _Closing(self.round, outcome)
        outcome.add_done_callback(lambda _: self._wake())

    def _end_server_step(self, closing: _Closing, now: float) -> None:
        error = closing.outcome.exception()
        outcome = Failure(error) if error else closing.outcome.result()
        if isinstance(outcome, Failure):
            self._closing = None  # so that updates and rollbacks are taken until the next attempt
            self._on_failure(outcome)
        else:
            self._store.archive.add(outcome, self._summary(closing.round, now))
            _log_closed(closing.round)

    def _on_failure(self, failure: Failure) -> None:
        error = failure.error
        self._server_step.failed(error)
        for device in failure.unreadable:
            self.round = self.round.withdraw(device)
            self.notices.append((device, "Its stored update was damaged, and is needed again."))
        for device in failure.culprits:
            self.inbox.set_aside(device)
            self.round = self.round.withdraw(device).refuse(device)
            self.notices.append((device, f"The update cannot be averaged. {describe(error)}"))
        if failure.unreadable or failure.culprits or isinstance(error, StorageError):
            return
        self._failed_steps += 1
        if isinstance(error, FedPromptError) and self._failed_steps >= ATTEMPTS:
            self.fatal_error = error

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
        brief_list(sorted(closed.answered)),
        f"; the deadline passed without {missing}" if missing else "",
    )

"""The aggregator: it moves rounds on, and leaves the talk with devices to its `DeviceGateway`."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from statistics import fmean

from fedprompt.broker.limits import Limits
from fedprompt.broker.monitoring.reporter import Reporter
from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.rounds.round import Round, Rules
from fedprompt.broker.storage.archive import Summary
from fedprompt.broker.storage.rollback import follow_order
from fedprompt.broker.storage.store import Store
from fedprompt.broker.transport.gateway import DeviceGateway
from fedprompt.core.errors import brief_list
from fedprompt.core.mqtt.link import MAX_RETRY_DELAY_S, Channel, Connected, Event, Message
from fedprompt.core.mqtt.topics import Topics
from fedprompt.core.prompts import Prompts
from fedprompt.core.records import Record
from fedprompt.core.reminders import Reminders
from fedprompt.methods.averaging import Averaging

log = logging.getLogger(__name__)

_TICK_S, _CHORES_S = 0.2, 1.0
_WORKERS = 3
# Long enough for a device that was already retrying the broker to get through.
_MIN_LIFETIME_S = MAX_RETRY_DELAY_S + 1.0
_MAX_FAREWELL_S = 60.0


class Policy(Record):
    rules: Rules = Rules()
    limits: Limits = Limits()
    averaging: Averaging = Averaging()


class Aggregator:
    def __init__(
        self,
        store: Store,
        policy: Policy,
        link: Channel,
        topics: Topics,
        *,
        clock: Callable[[], float] = time.monotonic,
        workers: Executor | None = None,
    ) -> None:
        self._store, self._policy, self._link, self._clock = store, policy, link, clock
        # Checking updates and a server step take time, during which devices must be answered.
        self._workers = workers or ThreadPoolExecutor(_WORKERS, "aggregator")
        self._desk = DeviceGateway(store, policy.rules, policy.limits, link, topics, self._workers)
        self.reporter = Reporter(store, self._desk, topics.fleet, policy.averaging)
        self._reminders = Reminders(log)
        self._now, self._ticked_at = 0.0, clock()  # `now` stands still while the broker is away
        self._chores_at = float("-inf")
        self._connected_at = 0.0
        self._over_at: float | None = None
        self._considered: Round | None = None
        self._closing: tuple[Round, Future[Prompts]] | None = None
        self._owed: frozenset[str] = frozenset()  # answered the last round
        self.stopping = False
        store.clear_old_updates()
        header = store.latest.header
        log.info("Run %s of %s, %d rounds done", header.run, header.made_for, header.round)

    def run(self) -> None:
        """Run rounds until the last one has been handed out, or until `stop`."""
        try:
            with self._link:
                while not self.stopping:
                    self.step(self._link.next_event(_TICK_S))
        finally:
            self.stopping = True  # which also ends a server step
            self._workers.shutdown(cancel_futures=True)
            self._store.clear_old_updates()
            self.reporter.close()

    def stop(self) -> None:
        self.stopping = True
        self._link.wake()

    def step(self, event: Event | None) -> None:
        desk, ticked_at = self._desk, self._clock()
        self._now += (ticked_at - self._ticked_at) * self._link.connected
        self._ticked_at = ticked_at
        if isinstance(event, Connected):
            self._connected_at = self._now
            desk.greet()
        elif isinstance(event, Message):
            desk.receive(event, self._now)
        desk.collect(self._now)
        if chores_due := ticked_at - self._chores_at >= _CHORES_S:
            self._chores_at = ticked_at
            self._do_chores()
        has_news = chores_due or event is None or desk.round is not self._considered
        if has_news and self._link.connected and not self.stopping:
            self._advance()
            self._considered = desk.round
        desk.pace(self._now)

    def _do_chores(self) -> None:
        desk = self._desk
        desk.tidy(self._now)
        with desk.disk.guarded(self._now):
            if not self._closing and follow_order(self._store.folder, self._store.archive):
                log.info("Rolled back, as round %d", self._store.latest.header.round)
                self._begin_next_round(frozenset())
        if self._link.connected and not desk.round.run_is_over and not self._closing:
            self._reminders.say("", desk.round.waiting_for(self._now))
        self.reporter.refresh(self._now, connected=self._link.connected)

    def _advance(self) -> None:
        desk = self._desk
        if not self._closing:
            desk.invite(self._now)
        if not self._closing and desk.round.can_close(self._now):
            desk.seal()
            result = self._workers.submit(self._aggregate, desk.round.answered)
            result.add_done_callback(lambda _: self._link.wake())
            self._closing = desk.round, result
        if self._closing and self._closing[1].done() and desk.disk.may_write(self._now):
            with desk.disk.guarded(self._now):
                self._close_round(self._closing[0], self._closing[1].result())
        if desk.round.run_is_over:
            self._finish()

    def _aggregate(self, senders: frozenset[str]) -> Prompts:
        inbox = self._desk.intake.inbox
        return next_prompts(
            *(self._store.bundle, inbox.start, senders, inbox.update_from),
            rule=self._policy.averaging,
            cancelled=lambda: self.stopping,
        )

    def _close_round(self, closed: Round, prompts: Prompts) -> None:
        receipts = [self._desk.intake.receipts[device] for device in sorted(closed.answered)]
        losses = [receipt.loss for receipt in receipts if receipt.loss is not None]
        summary = Summary(
            round=closed.number,
            closed_at=time.time(),
            seconds=self._now - (closed.opened_at or 0),
            updates=len(receipts),
            missed=len(closed.awaited),
            refused=len(closed.refused),
            bytes=sum(receipt.size for receipt in receipts),
            loss=fmean(losses) if losses else None,
        )
        self._store.archive.add(prompts, summary)
        missing = brief_list(sorted(closed.awaited))
        log.info(
            "Round %d closed with %s%s",
            closed.number,
            brief_list(sorted(closed.answered)),
            f"; the deadline passed without {missing}" if missing else "",
        )
        self._closing, self._owed = None, closed.answered & closed.invited
        self._begin_next_round(closed.awaited)

    def _begin_next_round(self, late: frozenset[str]) -> None:
        self._desk.next_round(late, self._now)
        self._workers.submit(self._store.clear_old_updates)

    def _finish(self) -> None:
        """Stay until every device that is here, or just was, has the result, but not for ever."""
        latest, now = self._store.latest, self._now
        if self._over_at is None:
            self._over_at = now
            path = self._store.archive.latest_path
            log.info("Finished after round %d: %s", latest.header.round, path)
        online = self._desk.roster.online()
        # Those that tune will leave.
        waiting = {
            d for d, status in online.items() if status.tunes or status.holds != latest.digest
        }
        behind = sorted(waiting | (self._owed - online.keys() - self._desk.departed))
        if behind and now - self._over_at > _MAX_FAREWELL_S:
            log.warning("Stopping, though %s did not confirm the result", brief_list(behind))
            self.stop()
        elif behind and now - self._over_at > _MIN_LIFETIME_S:
            self._reminders.say("", f"Waiting for {brief_list(behind)} to take the result")
        elif not behind and now - self._connected_at > _MIN_LIFETIME_S:
            self.stop()

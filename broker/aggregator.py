"""The round loop. It hands each event to the gateway, and gives every other job its turn."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TYPE_CHECKING

from fedprompt.broker.monitoring.reporter import Reporter
from fedprompt.broker.rounds.coordinator import Coordinator, Policy
from fedprompt.broker.rounds.round import Round
from fedprompt.broker.rounds.secure import SecureCoordinator
from fedprompt.broker.storage.store import Store
from fedprompt.broker.transport.gateway import DeviceGateway
from fedprompt.core.errors import brief_list
from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.protocol.mqtt.link import MAX_RETRY_DELAY_S, Channel, Connected, Event, Message
from fedprompt.protocol.mqtt.topics import Topics

if TYPE_CHECKING:
    from fedprompt.protocol.secure.signing import Signer

log = logging.getLogger(__name__)

_TICK_S = 0.2
_CHORES_S = 1.0
_POOL_THREADS = 4  # one syncs updates, one folds them in, and the others check them
# Long enough for a device that was already retrying the broker to get through.
_MIN_LIFETIME_S = MAX_RETRY_DELAY_S + 1.0
_MAX_FAREWELL_S = 60.0


class Aggregator:
    """Runs a fleet's rounds over a link. A job that fails backs off alone."""

    def __init__(
        self,
        store: Store,
        policy: Policy,
        link: Channel,
        topics: Topics,
        supervisor: Supervisor,
        *,
        clock: Callable[[], float] = time.monotonic,
        pool: Executor | None = None,
        signer: Signer | None = None,  # of a provisioned fleet, for secure rounds
    ) -> None:
        self._store = store
        self._link = link
        self._clock = clock
        self._loop = supervisor.worker("round loop")
        self._rounds = supervisor.worker("rounds")
        self._transfers = supervisor.worker("transfers")
        self._rollbacks = supervisor.worker("rollbacks")
        self._clean_ups = supervisor.worker("clean-ups")
        # Checking updates and aggregating take time, during which devices must be answered.
        pool = pool or ThreadPoolExecutor(_POOL_THREADS, "aggregator")
        parts = store, policy, pool, supervisor, link.wake
        self._coordinator = (
            SecureCoordinator(*parts, signer) if policy.secure else Coordinator(*parts)
        )
        self._gateway = DeviceGateway(self._coordinator, link, topics, pool, supervisor)
        self.reporter = Reporter(store, self._coordinator, self._gateway, topics.fleet, supervisor)
        self._reminders = Reminders(log)
        self._now = 0.0  # stands still while the broker is away, and so do deadlines
        self._connected_at = 0.0
        self._over_at: float | None = None
        self._stepped_at = clock()
        self._chores_at = float("-inf")
        self._rollbacks_at = float("-inf")
        self._advanced: Round | None = None  # the round as the coordinator last left it
        header = store.latest.header
        log.info("Run %s of %s, %d rounds done", header.run, header.made_for, header.round)

    def run(self) -> None:
        """Run rounds until the last one has been handed out, or until `stop`."""
        try:
            with self._link:
                while not self._loop.stopping.is_set():
                    with self._loop.attempt():
                        self.step(self._link.next_event(_TICK_S))
                    while not (self._loop.is_due or self._loop.stopping.is_set()):
                        self.reporter.refresh(self._now, connected=self._link.connected)
                        self._loop.rest(min(self._loop.backoff_left_s, _CHORES_S))
        finally:
            self._coordinator.close()
            self.reporter.close()
        if self._coordinator.fatal_error:
            raise self._coordinator.fatal_error

    def stop(self) -> None:
        """Make `run` return. Safe from any thread."""
        self._loop.stopping.set()
        self._link.wake()

    def step(self, event: Event | None) -> None:
        """Take one turn of the loop: handle the event, and run the jobs that are due."""
        self._keep_time()
        if isinstance(event, Connected):
            self._connected_at = self._now
            self._gateway.greet()
        elif isinstance(event, Message):
            self._gateway.receive(event, self._now)
        self._gateway.acknowledge_updates(self._now)

        chores_are_due = self._stepped_at - self._chores_at >= _CHORES_S
        if chores_are_due:
            self._chores_at = self._stepped_at
            self._attempt(self._clean_ups, self._tidy)
        # On a timer of its own, since quick rounds could be closing whenever the chores are due.
        rollbacks_are_due = self._stepped_at - self._rollbacks_at >= _CHORES_S
        if rollbacks_are_due and self._coordinator.accepts_updates:
            self._rollbacks_at = self._stepped_at
            self._attempt(self._rollbacks, self._coordinator.roll_back_if_asked)
        if chores_are_due or event is None or self._coordinator.round is not self._advanced:
            self._attempt(self._rounds, self._advance)
        self._attempt(self._transfers, self._gateway.pace)
        if chores_are_due:
            self.reporter.refresh(self._now, connected=self._link.connected)

    def _keep_time(self) -> None:
        stepped_at = self._clock()
        if self._link.connected:
            self._now += stepped_at - self._stepped_at
        self._stepped_at = stepped_at

    def _attempt(self, worker: Worker, job: Callable[[float], None]) -> None:
        if worker.is_due:
            with worker.attempt():
                job(self._now)

    def _tidy(self, now: float) -> None:
        coordinator = self._coordinator
        self._gateway.tidy(now)
        coordinator.tidy(now)
        is_gathering = coordinator.accepts_updates and not coordinator.round.run_is_over
        if is_gathering and self._link.connected:
            self._reminders.say("", coordinator.waiting_for(now))

    def _advance(self, now: float) -> None:
        coordinator = self._coordinator
        try:
            if self._link.connected:
                coordinator.advance(now)
            else:
                coordinator.follow_store(now)
        finally:  # devices must never be directed by a round that has ended
            self._gateway.announce(now)
        self._advanced = coordinator.round
        if coordinator.fatal_error:
            self.stop()
        elif coordinator.round.run_is_over and self._link.connected:
            self._stop_once_delivered(now)

    def _stop_once_delivered(self, now: float) -> None:
        """Stay until every device that is here, or just was, has the result, but not for ever."""
        if self._over_at is None:
            self._over_at = now
            archive = self._store.archive
            log.info(
                "Finished after round %d: %s", archive.latest.header.round, archive.latest_path
            )
        behind = self._gateway.without_the_result()
        if behind and now - self._over_at > _MAX_FAREWELL_S:
            log.warning("Stopping, though %s did not confirm the result", brief_list(behind))
            self.stop()
        elif behind and now - self._over_at > _MIN_LIFETIME_S:
            self._reminders.say("", f"Waiting for {brief_list(behind)} to take the result")
        elif not behind and now - self._connected_at > _MIN_LIFETIME_S:
            self.stop()

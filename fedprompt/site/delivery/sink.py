"""Sending events to other systems: a sink that fills the outbox, and couriers that empty it."""

import hashlib
import json
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import astuple

from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.identity.service import LASTING, IdentityService, Outbox, Queued
from fedprompt.protocol.event_records import sent_record_of, sighting_of
from fedprompt.protocol.events import Event, Forgotten
from fedprompt.site.delivery.destinations import TopicUrl, WebhookUrl
from fedprompt.site.delivery.receivers import BusyError, Receiver, RejectedError

log = logging.getLogger(__name__)

_TRIES_OF_A_REJECTED_EVENT = 3
_IDLE_S = 1.0
_SAVED_EVERY_S = 1.0

FLUSH_PATIENCE_S = 20.0  # with no event delivered

_MAX_BACKOFF_S = 5.0
_STOPPING_S = 3.0
_LEFT_BEHIND_S = 0.5  # a courier that still waits for an answer
_STORE_AGAIN_S = 1.0
_POLL_S = 0.1
_REPORT_EVERY_S = 10.0

ReceiverMaker = Callable[[bool], Receiver]  # from whether an earlier run left events for it


class Courier:
    """Takes the outbox's events to one receiver, and tries each until it arrives."""

    def __init__(
        self, outbox: Outbox, key: str, receiver: Receiver, clock: Callable[[], float]
    ) -> None:
        self.receiver = receiver
        self.wake = threading.Event()
        self.handled = 0  # delivered, or passed over
        self.passed_over = 0
        self._outbox = outbox
        self._key = key
        self._clock = clock
        self._waiting_since: float | None = None
        self._head = 0  # the turn of the event that is being tried
        self._rejections = 0  # of that event
        self._probed: Queued | None = None  # the later event that was last tried in its place
        self._taken: Queued | None = None  # one of those that the receiver took
        self._saved_at = 0.0

    @property
    def waiting(self) -> int:
        return self._outbox.count_for(self._key)

    @property
    def delay_s(self) -> float:
        """How long its oldest event has waited. It takes no lock."""
        since = self._waiting_since
        return 0.0 if since is None else max(time.monotonic() - since, 0.0)

    def step(self, worker: Worker) -> None:
        self.wake.clear()
        self._save_now_and_then()
        self._next()  # for the delay, should connecting fail
        self.receiver.keep_connected()
        # Read afresh, as its person may have been forgotten while connecting.
        if queued := self._next():
            try:
                self._deliver(queued, worker)
            except BusyError as error:
                worker.failed(error)
                worker.rest(error.wait_s)
                raise
        elif not worker.stopping.is_set():
            worker.recovered()
            self.wake.wait(_IDLE_S)

    def _next(self) -> Queued | None:
        queued = self._outbox.next_for(self._key)
        age_s = self._clock() - queued.stored_at if queued else None
        self._waiting_since = None if age_s is None else time.monotonic() - age_s
        return queued

    def _deliver(self, queued: Queued, worker: Worker) -> None:
        """Send it. It is passed over if it is rejected both before and after another is taken.

        A receiver that rejects everything is at fault itself, and must not cost any event.
        """
        if queued.turn != self._head:
            self._head = queued.turn
            self._rejections = 0
            self._probed = self._taken = None
        try:
            self.receiver.send(queued.body)
        except RejectedError as error:
            self._rejections += 1
            if not self._taken:
                if self._rejections >= _TRIES_OF_A_REJECTED_EVENT:
                    self._probe(queued)
                raise
            self.passed_over += 1
            log.warning("%s: %s That event is passed over.", worker.name, error)
        self._outbox.mark_delivered(self._key, queued)
        self.handled += 1
        if self._taken and self._taken == self._outbox.next_for(self._key):
            self._outbox.mark_delivered(self._key, self._taken)

    def _probe(self, rejected: Queued) -> None:
        """Try one of the later events, each in turn."""
        later = self._outbox.next_after((self._probed or rejected).turn)
        self._probed = later
        if later:
            self.receiver.send(later.body)
            self._taken = later

    def _save_now_and_then(self) -> None:
        if time.monotonic() - self._saved_at >= _SAVED_EVERY_S:
            self._saved_at = time.monotonic()
            with suppress(StorageError):  # the gallery reports it, and delivery needs no disk
                self._outbox.save_progress()


class Delivery:
    """The sink for every URL. Writing waits for the disk, and never for the network."""

    def __init__(
        self,
        receivers: Mapping[TopicUrl | WebhookUrl, ReceiverMaker],
        service: IdentityService,
        device: str | None,
    ) -> None:
        self.name = "outbox"
        self.may_stall = False
        self._device = device
        self._writing = threading.Lock()
        makers = {_key_of(url): make for url, make in receivers.items()}
        self._outbox = service.outbox(makers)
        self._couriers = [
            Courier(self._outbox, key, make(self._outbox.count_for(key) > 0), service.now)
            for key, make in makers.items()
        ]
        self._workers: dict[Courier, Worker] = {}
        self._store_again_at: float | None = None
        self._reported_dropped = 0
        self._announced: str | None = None  # the id of the last erasure's event

    @property
    def delay_s(self) -> float:
        """How long the oldest undelivered event has waited. It takes no lock."""
        return round(max(courier.delay_s for courier in self._couriers), 1)

    @contextmanager
    def running(self, supervisor: Supervisor) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._save_progress)
            for courier, name in zip(self._couriers, self._worker_names(), strict=True):
                stack.enter_context(closing(courier.receiver))
                self._workers[courier] = stack.enter_context(
                    supervisor.running(
                        name,
                        courier.step,
                        wake=courier.wake.set,
                        max_backoff_s=_MAX_BACKOFF_S,
                        patience_s=_LEFT_BEHIND_S,
                    )
                )
            stack.callback(self._send_last_events)
            yield

    def write(self, event: Event) -> bool:
        with self._writing:
            return self._write(event)

    def announce(self, event: Forgotten) -> None:
        """Return once it is on the disk. After an error it waits in memory: give it again."""
        if event.id != self._announced:
            self._announced = event.id
            self._outbox.add(json.dumps(sent_record_of(event, self._device)), None, LASTING)
            for courier in self._couriers:
                courier.wake.set()
        self._outbox.store()

    def _write(self, event: Event) -> bool:
        if record := sent_record_of(event, self._device):
            self._outbox.add(json.dumps(record), record.get("fleet_id"), sighting_of(event))
        is_failing = self._store_again_at is not None
        is_due = time.monotonic() >= (self._store_again_at or 0)
        try:
            return self._store() if is_due and (record or is_failing) else False
        finally:
            for courier in self._couriers if record else ():
                courier.wake.set()

    def close(self) -> None:
        if self._store_again_at is not None:
            self._store()

    def flush(self, stopping: threading.Event) -> None:
        """Wait for as long as events arrive. It is an error if any is left, or was lost."""
        handled = -1
        moved_at = reported_at = time.monotonic()
        while self._busy() and not stopping.wait(_POLL_S):
            now = time.monotonic()
            if handled != (handled := sum(courier.handled for courier in self._couriers)):
                moved_at = now
            if now - moved_at > FLUSH_PATIENCE_S:
                break
            if now - reported_at > _REPORT_EVERY_S:
                reported_at = now
                log.info("Delivering %d more events", max(own.waiting for own in self._couriers))
        if problems := list(self._shortfalls()):
            raise FedPromptError(" ".join(problems))

    def _store(self) -> bool:
        self._store_again_at = time.monotonic() + _STORE_AGAIN_S
        self._outbox.store()
        self._store_again_at = None
        if self._outbox.dropped > self._reported_dropped:
            self._reported_dropped = self._outbox.dropped
            raise FedPromptError("It is full, so its oldest events are dropped. Mend the receiver.")
        return True

    def _busy(self) -> list[Courier]:
        return [courier for courier in self._couriers if courier.waiting]

    def _shortfalls(self) -> Iterator[str]:
        for courier, worker in self._workers.items():
            name = courier.receiver.name
            if waiting := courier.waiting:
                cause = (worker.problem or "").removeprefix(f"{worker.name}: ")
                yield (
                    f"{waiting:,} events have not reached {name}. {cause or 'It is slow.'} "
                    "They wait in the outbox for the next run with this --state."
                )
            if courier.passed_over:
                yield f"{name} rejected {courier.passed_over:,} events. Its own log may say why."
        if self._outbox.dropped:
            yield f"{self._outbox.dropped:,} events were dropped, as the outbox was full."

    def _send_last_events(self) -> None:
        """Such as those of the tracks that stopping has ended."""
        deadline = time.monotonic() + _STOPPING_S
        with suppress(FedPromptError):
            while time.monotonic() < deadline and any(
                not self._workers[courier].problem for courier in self._busy()
            ):
                time.sleep(_POLL_S)

    def _save_progress(self) -> None:
        with suppress(StorageError):  # they are then sent twice
            self._outbox.save_progress()

    def _worker_names(self) -> Iterator[str]:
        """Two webhooks on one host are told apart by a number."""
        names = [f"events to {courier.receiver.name}" for courier in self._couriers]
        for position, name in enumerate(names):
            earlier = names[:position].count(name)
            yield f"{name} ({earlier + 1})" if earlier else name


def _key_of(url: TopicUrl | WebhookUrl) -> str:
    """The same from run to run, without storing the URL's secrets."""
    parts = str(url) if isinstance(url, TopicUrl) else astuple(url)
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

"""A connection that keeps itself up, and hands what it hears to its owner's thread."""

import itertools
import logging
import queue
import random
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import Supervisor
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.connection import Connection, Disconnected
from fedprompt.protocol.mqtt.defaults import MAX_PAYLOAD_BYTES

log = logging.getLogger(__name__)

MAX_RETRY_DELAY_S = 4
_MIN_RETRY_DELAY_S = 0.5
_MAX_QUEUED_BYTES = 64 * 2**20  # coming in
_MAX_BACKLOG = 30_000  # messages going out
_MESSAGE_OVERHEAD_BYTES = 1024
_FLUSH_S = 3.0


@dataclass(frozen=True)
class Connected:
    """The link is up and has subscribed, for the first time or again."""


@dataclass(frozen=True)
class Message:
    """One MQTT message."""

    topic: str
    payload: bytes
    is_retained: bool = False  # of a will: the broker keeps it for later subscribers


Event: TypeAlias = Connected | Message


class Channel(Protocol):
    """What the protocol needs of a connection. It may lose or repeat any message."""

    def __enter__(self) -> object: ...

    def __exit__(self, *_: object) -> None: ...

    @property
    def connected(self) -> bool: ...

    @property
    def backlog(self) -> int:
        """Messages that the broker has yet to acknowledge."""

    def next_event(self, timeout_s: float) -> Event | None: ...

    def wake(self) -> None:
        """End a wait in `next_event`. Safe from any thread, and from a signal handler."""

    def wake_on_receipt(self) -> None:
        """End a wait in `next_event` once the backlog next shrinks."""

    def publish(self, topic: str, payload: bytes) -> None: ...


class Link:
    """Connects to one node of the broker after another, on a thread of its own."""

    def __init__(
        self,
        address: Address,
        subscriptions: Sequence[str],
        will: Message | None = None,
        *,
        supervisor: Supervisor | None = None,
        name: str = "broker link",
    ) -> None:
        self._address = address
        self._subscriptions = subscriptions
        self._will = will
        self._client_id = address.new_client_id()  # kept, so that a broker ends our last session
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._connection: Connection | None = None  # while it is subscribed
        self._resumes_early = False
        self._wakes_on_receipt = False
        self._bytes_queued = 0  # written by the link's thread alone
        self._bytes_taken = 0  # and this by the owner's
        self._reminders = Reminders(log)
        self._worker = (supervisor or Supervisor()).worker(name, max_backoff_s=MAX_RETRY_DELAY_S)
        self._thread = threading.Thread(target=self._stay_connected, name=name, daemon=True)

    def __enter__(self) -> "Link":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + _FLUSH_S
        while self.backlog and time.monotonic() < deadline:
            time.sleep(0.02)
        self._worker.stopping.set()
        if connection := self._connection:
            connection.disconnect()
        self._thread.join(_FLUSH_S)  # not for long, as it may be inside an attempt to connect

    @property
    def connected(self) -> bool:
        return self._connection is not None

    @property
    def backlog(self) -> int:
        connection = self._connection
        return connection.backlog if connection else 0

    def next_event(self, timeout_s: float) -> Event | None:
        try:
            event = self._events.get(timeout=timeout_s)
        except queue.Empty:
            return None
        if isinstance(event, Message):
            self._bytes_taken += _weight(event)
        return event

    def wake(self) -> None:
        self._events.put(None)

    def wake_on_receipt(self) -> None:
        self._wakes_on_receipt = True

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        """Dropped while offline, or if the connection breaks first. Senders repeat instead."""
        if (connection := self._connection) and connection.backlog < _MAX_BACKLOG:
            connection.publish(topic, payload, retain=retain)

    def _stay_connected(self) -> None:
        nodes = self._address.nodes
        random.SystemRandom().shuffle(nodes)  # which spreads a fleet over them
        outage_began_at = time.monotonic()
        for node in itertools.cycle(nodes):
            tried_at = time.monotonic()
            try:
                self._use(node)
            except Disconnected as reason:
                self._complain(node, reason)
            except Exception as error:
                self._worker.failed(error)
            now = time.monotonic()
            if self._connection:
                self._connection = None
                outage_began_at = now
            delay_s = _retry_interval_s(now - outage_began_at) - (now - tried_at)
            if self._worker.stopping.wait(max(delay_s, self._worker.backoff_left_s)):
                return

    def _use(self, node: Address) -> None:
        """For as long as its connection lasts."""
        connection = Connection(node, self._client_id, self._on_message, self._on_receipt)
        try:
            if will := self._will:
                connection.set_will(will.topic, will.payload, retain=will.is_retained)
            connection.open(self._subscriptions)
            while not self._worker.stopping.is_set():
                self._exchange(connection, node)
            connection.disconnect()
            connection.flush(_FLUSH_S)
        finally:
            connection.close()

    def _exchange(self, connection: Connection, node: Address) -> None:
        late_grants = connection.late_grants
        connection.exchange()
        is_ready = connection.is_accepted if self._resumes_early else connection.is_answered
        if is_ready and self._connection is None:
            # A device that comes back sends its status behind its subscriptions, without waiting
            # a round trip for their grant. Others speak to everyone, and must not miss the answers.
            self._resumes_early = self._will is not None
            log.info("Connected to the broker at %s", node)
            self._reminders.forget(str(node))
            self._worker.recovered()
            self._connection = connection
            self._events.put(Connected())
        elif connection.late_grants > late_grants:
            self._events.put(Connected())

    def _on_message(self, topic: str, payload: bytes | bytearray) -> None:
        if self._bytes_queued - self._bytes_taken > _MAX_QUEUED_BYTES:
            self._reminders.warn("queue", "Messages come faster than they are handled. Dropping.")
            return
        # One byte over the limit is enough for its reader to refuse it.
        event = Message(topic, bytes(payload[: MAX_PAYLOAD_BYTES + 1]))
        self._bytes_queued += _weight(event)
        self._events.put(event)

    def _on_receipt(self) -> None:
        if self._wakes_on_receipt:
            self._wakes_on_receipt = False
            self.wake()

    def _complain(self, node: Address, reason: Disconnected) -> None:
        if not self._worker.stopping.is_set():
            self._reminders.warn(
                str(node),
                f"The broker at {node} {reason.problem}. "
                f"Retrying every few seconds; check {reason.check}.",
            )


def _retry_interval_s(outage_s: float) -> float:
    """From one attempt to the next. It grows slowly, so that a short break costs little."""
    interval_s = min(max(outage_s / 8, _MIN_RETRY_DELAY_S), MAX_RETRY_DELAY_S)
    return interval_s * random.SystemRandom().uniform(0.75, 1)


def _weight(message: Message) -> int:
    return len(message.topic) + len(message.payload) + _MESSAGE_OVERHEAD_BYTES

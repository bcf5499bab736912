"""A connection that keeps itself up, and hands what it hears to its owner's thread."""

import logging
import queue
import secrets
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from fedprompt.core.errors import first_line
from fedprompt.core.mqtt.address import Address
from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import Supervisor, Worker

log = logging.getLogger(__name__)

MAX_RETRY_DELAY_S = 4
MAX_PAYLOAD_BYTES = 128 * 1024
_MAX_QUEUED_BYTES, _MAX_BACKLOG = 64 * 2**20, 30_000  # coming in; messages going out
_MESSAGE_OVERHEAD_BYTES = 1024
_KEEPALIVE_S = 30
_FLUSH_S = 3.0
_AT_LEAST_ONCE = 1
_CHECK_URL = "the URL, and that the broker runs"
_CHECK_LOGIN = "the URL's scheme, port and user, and --credentials"


@dataclass(frozen=True)
class Connected:
    """The subscriptions are in place, for the first time or again."""


@dataclass(frozen=True)
class Message:
    topic: str
    payload: bytes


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

    def publish(self, topic: str, payload: bytes) -> None: ...


class _SupervisedClient(Client):
    """paho's client, whose network thread would otherwise end at its first error."""

    def __init__(self, worker: Worker, start_over: Callable[[], None]) -> None:
        # A random id, because two clients that share one evict each other without end.
        super().__init__(CallbackAPIVersion.VERSION2, f"fedprompt{secrets.token_hex(7)}")
        self._worker = worker
        self._start_over = start_over

    def loop_forever(self, *arguments: Any, **options: Any) -> MQTTErrorCode:
        while not self._worker.stopping.wait(self._worker.backoff_left_s):
            try:
                return super().loop_forever(*arguments, **options)
            except Exception as error:
                self._worker.failed(error)
                self._start_over()
        return MQTTErrorCode.MQTT_ERR_SUCCESS


class Link:
    """MQTT 3.1.1 with a clean session. paho's callbacks only enqueue: an error there reconnects."""

    def __init__(
        self,
        address: Address,
        subscriptions: Sequence[str],
        will: Message | None = None,
        *,
        supervisor: Supervisor | None = None,
        name: str = "broker link",
    ) -> None:
        self._address, self._subscriptions = address, subscriptions
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._subscribed = threading.Event()
        self._closing = self._refused = False
        # Each of these is written by one thread only.
        self._published = self._acknowledged = self._bytes_queued = self._bytes_taken = 0
        self._reminders = Reminders(log)
        self._worker = (supervisor or Supervisor()).worker(name, max_backoff_s=MAX_RETRY_DELAY_S)
        self._client = _SupervisedClient(self._worker, self._connect_afresh)
        self._client.reconnect_delay_set(1, MAX_RETRY_DELAY_S)
        if address.tls:
            self._client.tls_set_context(address.credentials.tls)
        if address.user:
            self._client.username_pw_set(address.user, address.credentials.password)
        if will:
            self._client.will_set(will.topic, will.payload, _AT_LEAST_ONCE)
        self._client.on_socket_open = self._on_socket_open
        self._client.on_connect = self._on_connect
        self._client.on_connect_fail = self._on_connect_fail
        self._client.on_subscribe = self._on_subscribe
        self._client.on_disconnect = self._on_disconnect
        self._client.on_message = self._on_message
        self._client.on_publish = self._on_publish

    def __enter__(self) -> "Link":
        self._connect_afresh()
        self._client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing, deadline = True, time.monotonic() + _FLUSH_S
        while self.connected and self.backlog and time.monotonic() < deadline:
            time.sleep(0.02)
        self._worker.stopping.set()
        self._client.disconnect()
        # Not joined for long: paho's thread may be inside a connection attempt.
        stopper = threading.Thread(target=self._client.loop_stop, daemon=True)
        stopper.start()
        stopper.join(_FLUSH_S)

    @property
    def connected(self) -> bool:
        return self._subscribed.is_set()

    @property
    def backlog(self) -> int:
        return self._published - self._acknowledged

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

    def publish(self, topic: str, payload: bytes) -> None:
        """Dropped while offline, where paho would queue without limit. Senders repeat instead."""
        if self.connected and self.backlog < _MAX_BACKLOG:
            result = self._client.publish(topic, payload, _AT_LEAST_ONCE)
            self._published += result.rc != MQTTErrorCode.MQTT_ERR_QUEUE_SIZE

    def _connect_afresh(self) -> None:
        self._subscribed.clear()
        self._client.connect_async(self._address.host, self._address.port, _KEEPALIVE_S)

    def _on_socket_open(self, _: Any, __: Any, opened: Any) -> None:
        with suppress(OSError):  # else each request would wait for the last one's TCP receipt
            opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _on_connect(self, client: Client, _: Any, __: Any, reason: ReasonCode, ___: Any) -> None:
        self._refused = reason.is_failure
        if self._refused:
            self._complain(f"refused the connection ({reason})", _CHECK_LOGIN)
        else:
            client.subscribe([(topic, _AT_LEAST_ONCE) for topic in self._subscriptions])

    def _on_connect_fail(self, *_: Any) -> None:
        error = sys.exc_info()[1]  # paho calls this from its handler, without passing the error
        cause = getattr(error, "strerror", None) or (first_line(error) if error else "no answer")
        if isinstance(error, ssl.SSLCertVerificationError):
            remedy = "that ca.crt is the broker's, and that its certificate names this host"
            self._complain(f"is not trusted ({error.verify_message.rstrip('.')})", remedy)
        else:
            self._complain(f"is unreachable ({cause})")

    def _on_subscribe(
        self, _: Any, __: Any, ___: int, reasons: list[ReasonCode], *____: Any
    ) -> None:
        if any(reason.is_failure for reason in reasons):
            log.warning("The broker at %s refused a subscription. Check its ACL.", self._address)
        log.info("Connected to the broker at %s", self._address)
        self._reminders.forget("broker")
        self._worker.recovered()
        self._subscribed.set()
        self._events.put(Connected())

    def _on_disconnect(self, *_: Any) -> None:
        was_in = self.connected
        self._subscribed.clear()
        if not (self._closing or self._refused):
            # This is also all that one sees of a certificate that the broker does not accept.
            self._complain("closed the connection", _CHECK_URL if was_in else _CHECK_LOGIN)

    def _on_message(self, _: Any, __: Any, message: MQTTMessage) -> None:
        if message.retain:  # we retain nothing, so it is a leftover or someone else's
            return
        if self._bytes_queued - self._bytes_taken > _MAX_QUEUED_BYTES:
            self._reminders.warn("queue", "Messages come faster than they are handled. Dropping.")
            return
        # One byte over the limit is enough for its reader to refuse it.
        event = Message(message.topic, bytes(message.payload[: MAX_PAYLOAD_BYTES + 1]))
        self._bytes_queued += _weight(event)
        self._events.put(event)

    def _on_publish(self, *_: Any) -> None:
        self._acknowledged += 1

    def _complain(self, problem: str, check: str = _CHECK_URL) -> None:
        self._reminders.warn(
            "broker",
            f"The broker at {self._address} {problem}. Retrying every few seconds; check {check}.",
        )


def _weight(message: Message) -> int:
    return len(message.topic) + len(message.payload) + _MESSAGE_OVERHEAD_BYTES

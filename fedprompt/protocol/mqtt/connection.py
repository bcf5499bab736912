"""One MQTT 3.1.1 connection with a clean session. What it has not sent dies with it."""

import logging
import math
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from fedprompt.core.errors import first_line
from fedprompt.protocol.mqtt.address import Address

log = logging.getLogger(__name__)

_KEEPALIVE_S = 30
_SUBSCRIBE_PATIENCE_S = 15.0
_RESUBSCRIBE_S = 3.0
_RECEIPT_PATIENCE_S = 60.0
_POLL_S = 1.0
_MAX_IN_FLIGHT = 20
_READ_AT_ONCE = 8  # messages, before their receipts are written
_AT_LEAST_ONCE = 1
_CHECK_URL = "the URL, and that the broker runs"
_CHECK_LOGIN = "the URL's scheme, port and user, and --credentials"


class Disconnected(Exception):  # noqa: N818 (it is how every connection ends)
    """Why a connection failed or ended, and what a user should check."""

    def __init__(self, problem: str, check: str = _CHECK_URL) -> None:
        super().__init__(problem)
        self.problem = problem
        self.check = check


class Connection:
    """A paho client that is used once, because one that reconnects sends its old queue again.

    Any thread may `publish` and `disconnect`. The rest, and the callbacks, belong to one thread.
    """

    def __init__(
        self,
        node: Address,
        client_id: str,
        on_message: Callable[[str, bytes | bytearray], None],
        on_receipt: Callable[[], None],
    ) -> None:
        self._node = node
        self._deliver = on_message
        self._tell_of_receipt = on_receipt
        self._unsubscribed: Sequence[str] = ()  # topics that the broker has yet to grant
        self._resubscribe_at = math.inf
        self.is_accepted = False  # and the subscriptions are asked for
        self.is_answered = False  # they were granted or refused
        self.late_grants = 0  # of subscriptions that were refused at first
        self._refusal: ReasonCode | None = None
        self._received = 0
        self._published = 0
        self._acknowledged = 0
        self._progress_at = time.monotonic()
        self._held_back: deque[tuple[str, bytes]] = deque()  # by the broker's quota
        self._may_publish_at = 0.0
        self._client = Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)

    @property
    def backlog(self) -> int:
        return self._published - self._acknowledged

    def open(self, subscriptions: Sequence[str], will: tuple[str, bytes] | None) -> None:
        """The host's name is looked up anew, and each of its addresses is tried."""
        client, node = self._client, self._node
        self._unsubscribed = subscriptions
        if node.tls:
            client.tls_set_context(node.credentials.tls)
        if node.user:
            client.username_pw_set(node.user, node.credentials.password)
        if will:
            client.will_set(*will, _AT_LEAST_ONCE)
        client.on_socket_open = self._on_socket_open
        client.on_socket_register_write = lambda *_: None  # else paho writes on any thread
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        client.on_publish = self._on_publish
        try:
            client.connect(node.host, node.port, _KEEPALIVE_S)
        except ssl.SSLCertVerificationError as error:
            raise Disconnected(
                f"is not trusted ({error.verify_message.rstrip('.')})",
                "that ca.crt is the broker's, and that its certificate names this host",
            ) from error
        except OSError as error:
            raise Disconnected(f"is unreachable ({error.strerror or first_line(error)})") from error
        self._progress_at = time.monotonic()

    def exchange(self) -> None:
        """Wait briefly for the socket, and read and write what it allows."""
        if self._read_and_write() != MQTTErrorCode.MQTT_ERR_SUCCESS:
            if self._refusal is not None:
                raise Disconnected(f"refused the connection ({self._refusal})", _CHECK_LOGIN)
            # This is also all that one sees of a certificate that the broker does not accept.
            check = _CHECK_URL if self.is_accepted else _CHECK_LOGIN
            raise Disconnected("closed the connection", check)
        now = time.monotonic()
        if now >= self._resubscribe_at:
            self._subscribe()
        if not self.is_answered:
            if now - self._progress_at > _SUBSCRIBE_PATIENCE_S:
                raise Disconnected("does not answer")
        elif not self.backlog:
            self._progress_at = now
        elif now - self._progress_at > _RECEIPT_PATIENCE_S:  # paho would wait for ever
            raise Disconnected("acknowledges no message", "its limits and its load")

    def publish(self, topic: str, payload: bytes) -> None:
        self._published += 1
        if self._node.quotas:
            self._held_back.append((topic, payload))
        else:
            self._client.publish(topic, payload, _AT_LEAST_ONCE)

    def disconnect(self) -> None:
        """Ask to end in good order, without the will."""
        self._client.disconnect()

    def flush(self, patience_s: float) -> None:
        """After `disconnect`, which ends the connection once it is written."""
        deadline = time.monotonic() + patience_s
        while self._client.socket() and time.monotonic() < deadline:
            self._client.loop(_POLL_S)

    def close(self) -> None:
        if opened := self._client.socket():
            opened.close()
        # Without these cycles, paho's own sockets close at once, not at the next collection.
        self._client.on_socket_open = None
        self._client.on_connect = None
        self._client.on_subscribe = None
        self._client.on_message = None
        self._client.on_publish = None

    def _subscribe(self) -> None:
        self._resubscribe_at = math.inf
        self._client.subscribe([(topic, _AT_LEAST_ONCE) for topic in self._unsubscribed])

    def _read_and_write(self) -> MQTTErrorCode:
        """paho polls anew for each message, which costs much when many are waiting."""
        received = self._received
        result = self._client.loop(self._release_held_back())
        for _ in range(_READ_AT_ONCE):
            if result != MQTTErrorCode.MQTT_ERR_SUCCESS or self._received == received:
                break
            received = self._received
            result = self._client.loop_read()
        return result

    def _release_held_back(self) -> float:
        """Publish one message if the quota allows it. Return how long the socket may be awaited."""
        if (quotas := self._node.quotas) is None:
            return _POLL_S
        now = time.monotonic()
        # More would pile up while the link stalls, and then arrive at once.
        has_room = self.backlog - len(self._held_back) < _MAX_IN_FLIGHT
        if self._held_back and has_room and now >= self._may_publish_at:
            self._client.publish(*self._held_back.popleft(), _AT_LEAST_ONCE)
            self._may_publish_at = now + quotas.publish_interval_s
        wait_s = self._may_publish_at - now
        return wait_s if wait_s > 0 else quotas.publish_interval_s

    def _on_socket_open(self, _: Any, __: Any, opened: Any) -> None:
        with suppress(OSError):  # else each request would wait for the last one's TCP receipt
            opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _on_connect(self, _: Any, __: Any, ___: Any, reason: ReasonCode, ____: Any) -> None:
        if reason.is_failure:
            self._refusal = reason
        else:
            self._subscribe()
            self.is_accepted = True

    def _on_subscribe(
        self, _: Any, __: Any, ___: int, reasons: list[ReasonCode], *____: Any
    ) -> None:
        answers = zip(self._unsubscribed, reasons, strict=False)
        refused = [topic for topic, reason in answers if reason.is_failure]
        if refused:  # as a cluster does for a while, when it has lost a node
            self._resubscribe_at = time.monotonic() + _RESUBSCRIBE_S
        if refused and not self.is_answered:
            log.warning("The broker at %s refused a subscription. Check its ACL.", self._node)
        if self.is_answered and len(refused) < len(self._unsubscribed):
            self.late_grants += 1
        self.is_answered = True
        self._unsubscribed = refused

    def _on_message(self, _: Any, __: Any, message: MQTTMessage) -> None:
        self._received += 1
        if not message.retain:  # we retain nothing, so that is a leftover or someone else's
            self._deliver(message.topic, message.payload)

    def _on_publish(self, *_: Any) -> None:
        self._acknowledged += 1
        self._progress_at = time.monotonic()
        self._tell_of_receipt()

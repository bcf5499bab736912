"""One MQTT 3.1.1 connection with a clean session. What it has not sent dies with it."""

import logging
import math
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from fedprompt.core.errors import first_line
from fedprompt.protocol.mqtt.address import Address

log = logging.getLogger(__name__)

KEEPALIVE_S = 30
AT_LEAST_ONCE = 1

_SUBSCRIBE_TIMEOUT_S = 15.0
_RESUBSCRIBE_S = 3.0
_RECEIPT_TIMEOUT_S = 60.0
_POLL_S = 1.0
_READ_AT_ONCE = 8  # messages, before their receipts are written
_CHECK_URL = "the URL, and that the broker runs"
_CHECK_LOGIN = "the URL's scheme, port and user, and --credentials"


def new_client(
    node: Address, client_id: str, version: MQTTProtocolVersion = MQTTProtocolVersion.MQTTv311
) -> Client:
    """Make a paho client with the node's TLS and login, which never reconnects by itself."""
    client = Client(
        CallbackAPIVersion.VERSION2, client_id, protocol=version, reconnect_on_failure=False
    )
    if node.tls:
        client.tls_set_context(node.credentials.tls)
    if node.user:
        client.username_pw_set(node.user, node.credentials.password)
    return client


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
        self._client = new_client(node, client_id)

    @property
    def backlog(self) -> int:
        return self._published - self._acknowledged

    def set_will(self, topic: str, payload: bytes, *, retain: bool) -> None:
        """Before `open`, give what the broker is to publish if this connection breaks."""
        self._client.will_set(topic, payload, AT_LEAST_ONCE, retain)

    def open(self, subscriptions: Sequence[str]) -> None:
        """Connect. The host's name is looked up anew, and each of its addresses is tried."""
        client, node = self._client, self._node
        self._unsubscribed = subscriptions
        client.on_socket_open = self._on_socket_open
        client.on_socket_register_write = lambda *_: None  # else paho writes on any thread
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        client.on_publish = self._on_publish
        try:
            client.connect(node.host, node.port, KEEPALIVE_S)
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
            if now - self._progress_at > _SUBSCRIBE_TIMEOUT_S:
                raise Disconnected("does not answer")
        elif not self.backlog:
            self._progress_at = now
        elif now - self._progress_at > _RECEIPT_TIMEOUT_S:  # paho would wait for ever
            raise Disconnected("acknowledges no message", "its limits and its load")

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        self._published += 1
        self._client.publish(topic, payload, AT_LEAST_ONCE, retain)

    def disconnect(self) -> None:
        """Ask to end in good order, without the will."""
        self._client.disconnect()

    def flush(self, timeout_s: float) -> None:
        """Write out what is left after `disconnect`, which then ends the connection."""
        deadline = time.monotonic() + timeout_s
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
        self._client.subscribe([(topic, AT_LEAST_ONCE) for topic in self._unsubscribed])

    def _read_and_write(self) -> MQTTErrorCode:
        """paho polls anew for each message, which costs much when many are waiting."""
        received = self._received
        result = self._client.loop(_POLL_S)
        for _ in range(_READ_AT_ONCE):
            if result != MQTTErrorCode.MQTT_ERR_SUCCESS or self._received == received:
                break
            received = self._received
            result = self._client.loop_read()
        return result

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
        if not message.retain:  # nothing that we listen to is retained, so that is someone else's
            self._deliver(message.topic, message.payload)

    def _on_publish(self, *_: Any) -> None:
        self._acknowledged += 1
        self._progress_at = time.monotonic()
        self._tell_of_receipt()

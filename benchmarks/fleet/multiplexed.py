"""Thousands of devices on one thread. Each has the real client and its own connection.

They share one copy of the prompts that they download, which would not fit in memory otherwise.
"""

import selectors
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from unittest.mock import patch

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from fedprompt.edge_runtime.federation.client import Member
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.link import Connected, Event, Message
from fedprompt.protocol.mqtt.messages import MAX_MESSAGE_BYTES, digest_of
from tests.support.clients import plain_client

_TICK_S = 3.0  # between a quiet device's steps
_KEEPALIVE_S = 600  # as a ping may wait behind all that this one thread has to read
_JOINING_AT_ONCE = 5
_CHUNKS: dict[str, bytes] = {}


class _PolledLink:
    """A `Channel` without a thread, which its owner reads and writes. It does not reconnect."""

    def __init__(self, subscriptions: Sequence[str], will: Message) -> None:
        self.connected = False
        self.backlog = 0
        self.events: deque[Event] = deque()
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.will_set(will.topic, will.payload, 1)
        self.client.on_connect = lambda *_: self.client.subscribe([(t, 1) for t in subscriptions])
        self.client.on_subscribe = self._on_subscribe
        self.client.on_message = self._on_message
        self.client.on_publish = self._on_publish

    def publish(self, topic: str, payload: bytes) -> None:
        self.backlog += 1
        self.client.publish(topic, payload, 1)

    def _on_subscribe(self, *_: object) -> None:
        self.connected = True
        self.events.append(Connected())

    def _on_message(self, _: object, __: object, message: MQTTMessage) -> None:
        payload = message.payload
        if len(payload) > MAX_MESSAGE_BYTES:
            payload = _CHUNKS.setdefault(digest_of(payload), payload)
        self.events.append(Message(message.topic, payload))

    def _on_publish(self, *_: object) -> None:
        self.backlog -= 1


class _Device:
    """A client, its link and its member, with a place in a selector."""

    def __init__(
        self,
        name: str,
        member: Member,
        bundle: Bundle,
        address: Address,
        selector: selectors.BaseSelector,
    ) -> None:
        self._member = member
        self._selector = selector
        self._client = plain_client(bundle, _PolledLink, name)
        self._link = self._client.link
        self._link.client.connect(address.host, address.port, _KEEPALIVE_S)
        self._socket = self._link.client.socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        selector.register(self._socket, selectors.EVENT_READ, self)
        self.ticked_at = time.monotonic()

    def exchange(self) -> None:
        if self._link.client.loop_read():
            raise ConnectionError("The broker closed a device's connection")
        while self._link.events:
            self._client.step(self._member, self._link.events.popleft())
        self._write()

    def tick(self) -> None:
        self.ticked_at = time.monotonic()
        self._link.client.loop_misc()
        self._client.step(self._member, None)
        self._write()

    def _write(self) -> None:
        self._link.client.loop_write()
        writing = selectors.EVENT_WRITE if self._link.client.want_write() else 0
        self._selector.modify(self._socket, selectors.EVENT_READ | writing, self)


def run_multiplexed(members: dict[str, Member], bundle: Bundle, address: Address) -> None:
    """Until the process is killed."""
    selector = selectors.DefaultSelector()
    joining = deque(members.items())
    devices: deque[_Device] = deque()  # the one whose tick is due first, first
    with patch.object(Prompts, "decode", _shared_decoding(bundle)):
        while True:
            for _ in range(min(_JOINING_AT_ONCE, len(joining))):
                devices.append(_Device(*joining.popleft(), bundle, address, selector))
            for key, _ in selector.select(0.05):
                key.data.exchange()
            too_long_ago = time.monotonic() - _TICK_S
            while devices[0].ticked_at < too_long_ago:
                devices[0].tick()
                devices.rotate(-1)


def _shared_decoding(bundle: Bundle) -> Callable[..., Prompts]:
    decode = Prompts.decode
    decoded: dict[str, Prompts] = {}

    def shared(content: bytes, *_: object) -> Prompts:
        digest = digest_of(content)
        if digest not in decoded:
            decoded[digest] = decode(content, "It", bundle)
        return decoded[digest]

    return shared

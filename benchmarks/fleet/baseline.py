"""How fast the broker carries chunks at all: paho to paho, with nothing checked or kept."""

import socket
import time
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event, Semaphore

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.fleet.crowd import SPAWN, processes, until
from fedprompt.core.mqtt.address import Address
from fedprompt.core.mqtt.chunks import Transfer

_TOPIC = "baseline"
_UNDER_WAY = 500  # without a limit, the broker would drop some and so seem faster


def seconds_to_carry(content: bytes, times: int, address: Address) -> float:
    transfer = Transfer.of(content)
    chunks = [transfer.chunk(index) for index in transfer.indices]
    room = SPAWN.Semaphore(_UNDER_WAY)
    subscribed = SPAWN.Event()
    received = SPAWN.Value("i", 0)
    with processes(_discard, 1, address, room, subscribed, received):
        until(subscribed.is_set)
        client = _connected(address)
        client.loop_start()
        began = time.monotonic()
        for chunk in chunks * times:
            if not room.acquire(timeout=60):
                raise TimeoutError("The subscriber stopped receiving")
            client.publish(_TOPIC, chunk, qos=1)
        ended = until(lambda: received.value == len(chunks) * times)
        client.disconnect()
        client.loop_stop()
    return ended - began


def _discard(
    _: range, address: Address, room: Semaphore, subscribed: Event, received: Synchronized
) -> None:
    def count(*_: object) -> None:
        received.value += 1
        room.release()

    client = _connected(address)
    client.on_message = count
    client.on_subscribe = lambda *_: subscribed.set()
    client.subscribe(_TOPIC, qos=1)
    client.loop_forever()


def _connected(address: Address) -> Client:
    client = Client(CallbackAPIVersion.VERSION2)
    client.connect(address.host, address.port)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return client

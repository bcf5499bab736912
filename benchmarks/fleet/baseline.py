"""The least that a round could cost: its chunks from paho to paho, stored but never checked."""

import os
import shutil
import socket
import time
from dataclasses import dataclass
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event, Semaphore
from pathlib import Path

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.fleet.crowd import SPAWN, cpu_s, processes, until
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.chunks import Transfer

_TOPIC = "baseline"
_UNDER_WAY = 500  # without a limit, the broker would drop some and so seem faster


@dataclass(frozen=True)
class Baseline:
    """What a subscriber took to write each update to a file of its own, and sync it."""

    seconds: float
    cpu_s: float


def measure_baseline(content: bytes, times: int, address: Address, folder: Path) -> Baseline:
    transfer = Transfer.of(content)
    chunks = [transfer.chunk(index) for index in transfer.indices]
    room = SPAWN.Semaphore(_UNDER_WAY)
    subscribed = SPAWN.Event()
    stored = SPAWN.Value("i", 0)
    folder.mkdir()
    with processes(_store, 1, address, folder, len(chunks), room, subscribed, stored) as pids:
        until(subscribed.is_set)
        client = _connected(address)
        client.loop_start()
        began = time.monotonic()
        cpu_before_s = cpu_s(pids)
        for chunk in chunks * times:
            if not room.acquire(timeout=60):
                raise TimeoutError("The subscriber stopped receiving")
            client.publish(_TOPIC, chunk, qos=1)
        ended = until(lambda: stored.value == times)
        found = Baseline(ended - began, cpu_s(pids) - cpu_before_s)
        client.disconnect()
        client.loop_stop()
    shutil.rmtree(folder)
    return found


def _store(
    _: range,
    address: Address,
    folder: Path,
    chunks_an_update: int,
    room: Semaphore,
    subscribed: Event,
    stored: Synchronized,
) -> None:
    held = []

    def on_message(_: object, __: object, message: MQTTMessage) -> None:
        held.append(message.payload)
        room.release()
        if len(held) == chunks_an_update:
            with (folder / str(stored.value)).open("wb", buffering=0) as stream:
                stream.write(b"".join(held))
                os.fsync(stream.fileno())
            held.clear()
            stored.value += 1

    client = _connected(address)
    client.on_message = on_message
    client.on_subscribe = lambda *_: subscribed.set()
    client.subscribe(_TOPIC, qos=1)
    client.loop_forever()


def _connected(address: Address) -> Client:
    client = Client(CallbackAPIVersion.VERSION2)
    client.connect(address.host, address.port)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return client

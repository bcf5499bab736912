"""Many devices in a few processes. Each has the real client and its own connection."""

import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event
from pathlib import Path

import numpy as np

from fedprompt.edge_runtime.federation.client import Report
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts, Update
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.chunks import Transfer
from fedprompt.protocol.mqtt.link import Link
from tests.support.clients import plain_client, run_client

SPAWN = multiprocessing.get_context("spawn")
_DEVICES_A_PROCESS = 250  # paho's select() takes file numbers below 1,024, and a client has three


def shift_of(index: int) -> np.float32:
    """What a device adds to every value, so that the mean shows one lost or doubled."""
    return np.float32(1 + index % 7)


def until(condition: Callable[[], object], patience_s: float = 600, every_s: float = 0.01) -> float:
    """Return the moment at which it held."""
    deadline = time.monotonic() + patience_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {patience_s} s")
        time.sleep(every_s)
    return time.monotonic()


def cpu_s(pids: list[int]) -> float:
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(own[11]) + int(own[12]) for own in fields) / os.sysconf("SC_CLK_TCK")


class _StandIn:
    """In place of tuning: an update that is made at once, and held back until `go`."""

    def __init__(self, index: int, go: threading.Event, counts: list[Synchronized]) -> None:
        self.name = f"device-{index}"
        self.held = None
        self._index = index
        self._go = go
        self._counts = counts

    def take(self, prompts: Prompts) -> None:
        self.held = _SHARED.setdefault(prompts.digest, prompts)
        if not prompts.header.round:
            tensors = {name: t + shift_of(self._index) for name, t in prompts.tensors.items()}
            update = Update.create(prompts, tensors, sender=self.name, samples=100)
            self._update = Transfer.of(update.encode())
        with self._counts[prompts.header.round].get_lock():
            self._counts[prompts.header.round].value += 1

    def update_for(self, start: Prompts | None) -> Transfer | None:
        return self._update if start and self._go.is_set() else None

    def report(self) -> Report:
        return Report(tunes=True, serves=self.held.header.round if self.held else None)


_SHARED: dict[str, Prompts] = {}  # one copy for a process


def _run(
    indices: range, bundle: Bundle, address: Address, go: Event, counts: list[Synchronized]
) -> None:
    sys.setswitchinterval(1)  # else 500 threads spend both cores on asking for the GIL
    own_go = threading.Event()
    sessions = []
    for index in indices:
        member = _StandIn(index, own_go, counts)
        sessions.append(plain_client(bundle, partial(Link, address), member.name))
        threading.Thread(target=run_client, args=(sessions[-1], member), daemon=True).start()
    go.wait()
    own_go.set()
    for session in sessions:
        session.link.wake()
    threading.Event().wait()


@contextmanager
def crowd(
    size: int, bundle: Bundle, address: Address
) -> Iterator[tuple[Event, list[Synchronized]]]:
    """Give the signal to send, and how many devices have the prompts of rounds 0 and 1."""
    go = SPAWN.Event()
    counts = [SPAWN.Value("i", 0) for _ in range(2)]
    with processes(_run, size, bundle, address, go, counts):
        yield go, counts


@contextmanager
def processes(
    run: Callable[..., None],
    size: int,
    *arguments: object,
    devices_a_process: int = _DEVICES_A_PROCESS,
) -> Iterator[list[int]]:
    """Each runs its share of `size` devices, until the block ends. Give their ids."""
    count = -(-size // devices_a_process)
    children = [
        SPAWN.Process(target=run, args=(range(first, size, count), *arguments), daemon=True)
        for first in range(count)
    ]
    for child in children:
        child.start()
    try:
        yield [child.pid or 0 for child in children]
    finally:
        for child in children:
            child.kill()
            child.join()

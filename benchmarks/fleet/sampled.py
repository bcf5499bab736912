"""A large fleet that stays connected, of which each round takes a sample."""

import re
import sys
import time
from dataclasses import dataclass
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

import numpy as np

from benchmarks.fleet.crowd import SPAWN, cpu_s, processes, shift_of, until
from benchmarks.fleet.multiplexed import run_multiplexed
from benchmarks.fleet.scale import AS_PROVISIONED, aggregator_bundle
from fedprompt.broker.storage.archive import Archive
from fedprompt.broker.storage.store import Store
from fedprompt.diagnostics.bench.fresh import peak_memory_mb
from fedprompt.edge_runtime.federation.client import Report
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import LATEST, Prompts, Update
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.chunks import Transfer
from fedprompt.protocol.mqtt.health import CameraHealth, Health
from tests.support.brokers import Mosquitto
from tests.support.programs import Programs

ROUNDS = 2  # the second is gathered while the result of the first is handed out

_DEVICES_A_PROCESS = 5000
_SETTLE_S = 40  # until those that joined early have been told how large the fleet is
_PATIENCE_S = 3600
# Mosquitto keeps a copy of each message in flight for each client, which by default is 2 MB each.
_BROKER_SETTINGS = f"{AS_PROVISIONED}\nmax_inflight_messages 1\nmax_queued_messages 50000"


@dataclass(frozen=True, kw_only=True)
class Sampled:
    """The figures of the aggregator, idle and over two rounds."""

    devices: int
    sample: int
    counted: list[int]  # in each round
    means_are_right: bool
    devices_lost: int  # times that one was taken for gone
    joined_s: float
    joining_cpu_s: float
    idle_share_of_a_core: float
    first_round_s: float
    handed_out_s: float  # until every device has the first result
    second_round_s: float
    rounds_cpu_s: float
    idle_memory_mb: float
    memory_mb: float
    broker_memory_mb: float

    @property
    def is_right(self) -> bool:
        is_whole = self.counted == [self.sample] * ROUNDS
        return is_whole and self.means_are_right and not self.devices_lost


class _StandIn:
    """A device with two cameras that has the first prompts, and tunes in no time after `go`."""

    def __init__(self, index: int, first: Prompts, go: Synchronized, served: Synchronized) -> None:
        self.name = f"device-{index}"
        self.held = first
        self._index = index
        self._go = go
        self._served = served
        self._update: Transfer | None = None
        cameras = [CameraHealth(name=n, connected=True, fps=25, dropped=0) for n in ("in", "out")]
        self._health = Health(cameras=cameras, free_bytes=2**34, gallery=0)

    def take(self, prompts: Prompts) -> None:
        if not self.held.header.round:
            with self._served.get_lock():
                self._served.value += 1
        self.held = prompts
        self._update = None

    def update_for(self, start: Prompts | None) -> Transfer | None:
        if start is None or not self._go.value:
            self._update = None
        elif self._update is None:
            tensors = {name: t + shift_of(self._index) for name, t in start.tensors.items()}
            update = Update.create(start, tensors, sender=self.name, samples=100)
            self._update = Transfer.of(update.encode())
        return self._update

    def report(self) -> Report:
        return Report(tunes=True, serves=self.held.header.round, health=self._health)


def _run(
    indices: range,
    bundle: Bundle,
    first: Prompts,
    address: Address,
    go: Synchronized,
    served: Synchronized,
) -> None:
    members = [_StandIn(index, first, go, served) for index in indices]
    run_multiplexed({member.name: member for member in members}, bundle, address)


def measure_sampled(devices: int, sample: int, idle_s: float, folder: Path) -> Sampled:
    bundle = aggregator_bundle(folder / "bundle")
    state = folder / "state"
    archive = Store(state, bundle, {}).archive
    go = SPAWN.Value("b", 0, lock=False)
    served = SPAWN.Value("i", 0)
    with Mosquitto(folder, more=_BROKER_SETTINGS) as broker, Programs(folder) as programs:
        rules = ["--rounds", ROUNDS, "--min-clients", sample, "--devices-per-round", sample]
        rules += ["--max-devices", devices, "--deadline", _PATIENCE_S, "--state", state]
        serve = programs.start("fedprompt", "serve", "--mqtt", broker.url, *rules)
        serve.wait_for("Connected")
        pid = serve.process.pid
        began = _Moment.of(pid, "Joining")
        shared = bundle, archive.latest, broker.address, go, served
        with processes(_run, devices, *shared, devices_a_process=_DEVICES_A_PROCESS):
            until(lambda: serve.output.count(" joined") >= devices, _PATIENCE_S, every_s=0.5)
            joined = _Moment.of(pid, "Settling")
            time.sleep(min(_SETTLE_S, idle_s))
            settled = _Moment.of(pid, "Idling")
            time.sleep(idle_s)
            idled = _Moment.of(pid, "Round 1")
            idle_memory_mb = peak_memory_mb(pid)
            go.value = 1
            closed_at = until(archive.path_of(1).exists, _PATIENCE_S)
            handed_out_at = until(lambda: served.value == devices, _PATIENCE_S)
            until(lambda: f"Round {ROUNDS} closed" in serve.output, _PATIENCE_S, every_s=0.5)
            ended = _Moment.of(pid, "Done")
            memory_mb = peak_memory_mb(pid)
            broker_memory_mb = peak_memory_mb(broker.pid)
            log = serve.output
    history = Archive(state, Prompts.load(state / LATEST, bundle)).history
    return Sampled(
        devices=devices,
        sample=sample,
        counted=[summary.updates for summary in history.values()],
        means_are_right=all(_mean_is_right(archive, number, log) for number in history),
        devices_lost=len(re.findall(r"went silent|lost its connection|is muted", log)),
        joined_s=joined.at - began.at,
        joining_cpu_s=joined.cpu_s - began.cpu_s,
        idle_share_of_a_core=(idled.cpu_s - settled.cpu_s) / (idled.at - settled.at),
        first_round_s=closed_at - idled.at,
        handed_out_s=handed_out_at - closed_at,
        second_round_s=history[ROUNDS].seconds,
        rounds_cpu_s=ended.cpu_s - idled.cpu_s,
        idle_memory_mb=idle_memory_mb,
        memory_mb=memory_mb,
        broker_memory_mb=broker_memory_mb,
    )


@dataclass(frozen=True)
class _Moment:
    """The clock, and the CPU time that the aggregator has taken so far."""

    at: float
    cpu_s: float

    @classmethod
    def of(cls, pid: int, what_follows: str) -> "_Moment":
        print(what_follows, file=sys.stderr)
        return cls(time.monotonic(), cpu_s([pid]))


def _mean_is_right(archive: Archive, number: int, log: str) -> bool:
    """Whether the round moved the prompts by the mean shift of those that it acknowledged."""
    senders = re.findall(rf"Round {number}: device-(\d+) sent", log)
    expected = np.mean([shift_of(int(index)) for index in senders], dtype=np.float64)
    before, after = (Prompts.load(archive.path_of(n), None) for n in (number - 1, number))
    moved = after.tensors["prompts"] - before.tensors["prompts"]
    return bool(np.abs(moved - expected).max() < 1e-5)

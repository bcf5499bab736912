"""A real device, aggregator and broker, and the ways to look at them from outside."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

from fedprompt.broker.transport.embedded import free_port
from fedprompt.formats.prompts import LATEST, Prompts
from tests.support.brokers import Capture
from tests.support.detectors import stall_detector
from tests.support.fleet import Puppet
from tests.support.insides import contents_of
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
_KEPT_ROUNDS = 2


class Usage(NamedTuple):
    """What one program holds."""

    memory_mb: float
    files: int
    threads: int
    disk_kb: float


class Installation:
    """The device's state is on the small disk. Its events file is not, to show what it accepted."""

    def __init__(self, folder, bundle, disk, broker, programs, surroundings, clocks, retention):
        self.folder = folder
        self.state = disk.path / "state"
        self.gallery = self.state / "gallery.sqlite"
        self.device = None
        self._bundle = bundle
        self._broker = broker
        self._programs = programs
        port = free_port()
        self.api = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
        sources = [f"--source={name}={surroundings.url}/{name}" for name in surroundings.pictures]
        self._command = [
            *(sys.executable, "-m", "tests.soak.simulated_time", clocks.path, "run", *sources),
            *("--bundle", bundle.folder, "--state", self.state, "--id", "soak", "--api", port),
            *("--detector", stall_detector(folder / "stalls.onnx"), "--detector-format", "yolov8"),
            *("--events", folder / "events/all.jsonl", "--events", f"{surroundings.url}/events"),
            *("--mqtt", broker.url, "--no-tune", "--no-check", "--retention", retention),
            *("--engine", "cpu", "--threads", 1),
        ]

    def start_device(self):
        with (self.folder / "device.log").open("a") as log:
            command = list(map(str, self._command))
            self.device = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log)
        self.until(self.health)

    def kill_device(self):
        if self.device:
            self.device.kill()
            self.device.wait()

    def start_aggregator(self):
        self.aggregator = self._programs.start(
            *("fedprompt", "serve", "--bundle", self._bundle.folder, "--mqtt", self._broker.url),
            *("--state", self.folder / "aggregator", "--min-clients", 1),
            *("--keep-rounds", _KEPT_ROUNDS, "--deadline", 2, "--status-port", free_port()),
        )

    def kill_aggregator(self):
        self.aggregator.process.kill()
        self.aggregator.process.wait()

    def close_a_round(self, change):
        """A second device, played by hand, sends the update. Return the new round."""
        latest = self.folder / "aggregator" / LATEST
        self.until(latest.exists)
        start = Prompts.load(latest, None)
        with Capture(self._broker.address) as capture:
            tuner = Puppet(capture, self._bundle, "tuner")
            self.until(lambda: tuner.directive() or tuner.say())
            tuner.send(start, **start.tensors | {"prompts": start.tensors["prompts"] + change})
            self.until(lambda: Prompts.load(latest, None).digest != start.digest)
        return start.header.round + 1

    @property
    def log(self):
        return (self.folder / "device.log").read_text()

    def until(self, condition):
        def describe():
            return f"{self.health()}\n{self.log[-3000:]}\n{self.aggregator.output[-1000:]}"

        def holds():
            assert self.device.poll() is None, describe()
            return condition()

        return wait_until(holds, describe, pause_s=0.15)

    def health(self):
        with suppress(httpx.TransportError):
            return self.api.get("/v1/health").json()

    def query(self, statement):
        with closing(sqlite3.connect(f"file:{self.gallery}?mode=ro", 60, uri=True)) as file:
            return file.execute(statement).fetchall()

    def events_on_file(self):
        events = []
        for part in sorted((self.folder / "events").glob("*.jsonl")):
            with suppress(FileNotFoundError):  # it was rotated just now
                events += map(json.loads, part.read_text().split("\n")[:-1])
        return events

    def bytes_of_state(self):
        return contents_of(self.state.iterdir())

    def usage(self):
        return {
            "device": usage_of(self.device.pid, self.state, self.folder / "events"),
            "aggregator": usage_of(self.aggregator.process.pid, self.folder / "aggregator"),
        }


def usage_of(pid, *folders):
    status = Path(f"/proc/{pid}/status").read_text()
    memory_kb, threads = (
        int(re.search(rf"{key}:\s+(\d+)", status)[1]) for key in ("VmRSS", "Threads")
    )
    size = 0
    for file in (file for folder in folders for file in folder.rglob("*")):
        with suppress(FileNotFoundError):
            size += file.stat().st_size
    return Usage(memory_kb / 1e3, len(list(Path(f"/proc/{pid}/fd").iterdir())), threads, size / 1e3)

"""SIGKILL at random moments, then the same rounds undisturbed. Both must end on the same bytes."""

import json
import random
import shutil
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks.fleet.crowd import until
from fedprompt.broker.storage.archive import Archive
from fedprompt.core.architecture import Architecture
from fedprompt.data.synthetic import draw_site
from fedprompt.export import export_bundle
from fedprompt.formats.prompts import LATEST, Prompts
from fedprompt.trainer.backbones import Backbone
from tests.support.brokers import Mosquitto
from tests.support.programs import Programs, Running

DEVICES = {"a": "fp32", "b": "int8"}  # b carries its rounding errors from round to round
SECURE_DEVICES = DEVICES | {"c": "fp16"}  # a secure round needs three
AGGREGATOR = "aggregator"
BROKER = "broker"

_MODEL = Architecture(width=192, depth=2, heads=2, mlp_width=64, patch=8, stride=8, size=(32, 16))
_PROMPTS = {"holistic": 240}  # 4 chunks in fp32
_MAX_PAUSE_S = 1.0  # several rounds
_DURING_RECOVERY = 0.25  # the share of kills that do not wait for the last one to heal


@dataclass(frozen=True, kw_only=True)
class Kills:
    """What a disturbed run lost or changed."""

    kills: dict[str, int]
    rounds: int
    acknowledged: int
    lost: int  # asked for again, or not counted, after an acknowledgement
    doubled: int  # stored or counted more than once
    rounds_that_differ: int  # from the undisturbed run's, in any byte
    devices_that_differ: int


class _Fleet:
    """An aggregator and its devices, as processes that can be killed."""

    def __init__(
        self, inputs: Path, folder: Path, broker: Mosquitto, programs: Programs, secure: bool
    ) -> None:
        self._secure = secure
        self.devices = SECURE_DEVICES if secure else DEVICES
        self._inputs = inputs
        self._broker = broker
        self._programs = programs
        self.folder = folder
        self.state = folder / AGGREGATOR
        self.lives: dict[str, list[Running]] = {name: [] for name in (AGGREGATOR, *self.devices)}

    def start(self, name: str, *more: object) -> None:
        own = ["--state", self.folder / name, "--json-logs", *more]
        own += ["--bundle", self._inputs / "bundle", "--mqtt", self._broker.url]
        if name == AGGREGATOR:
            words = ["fedprompt", "serve", "--min-clients", len(self.devices)]
            words += ["--keep-rounds", 100_000, *(["--secure"] if self._secure else [])]
        else:
            words = ["edge_runtime", "run", "--id", name, "--data", self._inputs / name]
            words += ["--steps", 1, "--threads", 1, "--engine", "cpu"]
            words += ["--set", f"encoding={self.devices[name]}"]
        self.lives[name].append(self._programs.start(*words, *own))

    def kill(self, name: str, *more: object) -> None:
        """And start it again."""
        if name == BROKER:
            self._broker.stop()
            self._broker.start()
            return
        running = self.lives[name][-1]
        assert running.process.poll() is None, running.output
        running.process.kill()
        running.process.wait()
        self.start(name, *more)

    def round(self) -> int:
        path = self.state / LATEST
        return Prompts.load(path, None).header.round if path.exists() else 0

    def finish(self) -> None:
        for lives in self.lives.values():
            lives[-1].finish(timeout_s=1800)

    def log_of(self, name: str) -> list[str]:
        lines = (line for life in self.lives[name] for line in life.output.splitlines())
        return [json.loads(line)["message"] for line in lines]


def measure_kills(count: int, folder: Path, seed: int = 0, *, secure: bool = False) -> Kills:
    devices = SECURE_DEVICES if secure else DEVICES
    export_bundle(Backbone.random("tiny", _MODEL), folder / "bundle", options=_PROMPTS)
    for name in devices:
        draw_site(folder / name, people=12)
    rng = random.Random(seed)
    victims = ([AGGREGATOR, BROKER, *devices, AGGREGATOR] * count)[:count]
    rng.shuffle(victims)
    with Mosquitto(folder) as broker, Programs(folder) as programs:
        disturbed = _Fleet(folder, folder / "disturbed", broker, programs, secure)
        for name in disturbed.lives:
            disturbed.start(name)
        for done, victim in enumerate(victims):
            if not done or rng.random() > _DURING_RECOVERY:
                reached = disturbed.round()
                until(lambda reached=reached: disturbed.round() > reached + 1, patience_s=120)
            time.sleep(rng.uniform(0, _MAX_PAUSE_S))
            disturbed.kill(victim)
            if (done + 1) % 10 == 0:
                print(f"{done + 1} of {count} kills, at round {disturbed.round()}", flush=True)
        rounds = disturbed.round() + 5
        disturbed.kill(AGGREGATOR, "--rounds", rounds)
        disturbed.finish()
        rounds = disturbed.round()

        calm = _Fleet(folder, folder / "calm", broker, programs, secure)
        calm.state.mkdir(parents=True)
        shutil.copy(disturbed.state / "rounds" / "0.safetensors", calm.state / LATEST)  # its run id
        for name in calm.lives:
            calm.start(name, *(["--rounds", rounds] if name == AGGREGATOR else []))
        calm.finish()
    return _compare(disturbed, calm, Counter(victims))


def _compare(disturbed: _Fleet, calm: _Fleet, kills: Counter[str]) -> Kills:
    ours, theirs = (
        Archive(f.state, Prompts.load(f.state / LATEST, None)) for f in (disturbed, calm)
    )
    numbers = range(1, ours.latest.header.round + 1)
    acknowledged = set()
    asked_again = set()
    for name in calm.devices:
        for message in disturbed.log_of(name):
            update, _, what = message.partition(": ")
            if what == "the aggregator has stored the update":
                acknowledged.add((update, name))
            elif what == "sending the update" and (update, name) in acknowledged:
                asked_again.add((update, name))
    stored = Counter(m.split(" sent ")[0] for m in disturbed.log_of(AGGREGATOR) if " sent " in m)
    surplus = [summary.updates - len(calm.devices) for summary in ours.history.values()]
    return Kills(
        kills=dict(kills),
        rounds=len(numbers),
        acknowledged=len(acknowledged),
        lost=len(asked_again) - sum(min(0, each) for each in surplus),
        doubled=stored.total() - len(stored) + sum(max(0, each) for each in surplus),
        rounds_that_differ=sum(
            ours.path_of(n).read_bytes() != theirs.path_of(n).read_bytes() for n in numbers
        ),
        devices_that_differ=sum(
            (disturbed.folder / name / LATEST).read_bytes() != theirs.latest.content
            for name in calm.devices
        ),
    )

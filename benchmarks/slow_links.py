"""A fleet's first round over a slow link, against the bytes and time that the link needs."""

import argparse
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.fleet.crowd import crowd, until
from benchmarks.fleet.scale import aggregator_bundle
from fedprompt.core.tables import aligned
from fedprompt.formats.bundle import FIRST_PROMPTS, Bundle
from tests.support.brokers import Mosquitto
from tests.support.narrow_link import NarrowLink
from tests.support.programs import Programs

_DEVICES = 30
_AGGREGATOR_BYTES_PER_S = 512 * 1024
_DEVICE_BYTES_PER_S = 64 * 1024
_BREAK_S = 5.0
_BETWEEN_BREAKS_S = (20.0, 40.0)
_PATIENCE_S = 1200


@dataclass(frozen=True, kw_only=True)
class Crossing:
    """From the link's first byte, until every device has the first round's result."""

    ideal_bytes: int
    bytes_per_s: int
    carried_bytes: int  # both ways, with MQTT's own
    seconds: float
    breaks: int = 0

    def row(self, name: str) -> list[str]:
        ideal_s = self.ideal_bytes / self.bytes_per_s + self.breaks * _BREAK_S
        return [
            name,
            f"{self.carried_bytes / 1e6:.2f} MB, {self.carried_bytes / self.ideal_bytes - 1:+.1%}",
            f"{self.seconds:.1f} s, {self.seconds / ideal_s - 1:+.1%}",
            str(self.breaks),
        ]


def on_the_aggregators_link(folder: Path) -> Crossing:
    """At best it carries each update, and two sets of prompts."""
    bundle = aggregator_bundle(folder / "bundle")
    with (
        Mosquitto(folder) as broker,
        NarrowLink(broker.address, _AGGREGATOR_BYTES_PER_S) as link,
        Programs(folder) as programs,
        crowd(_DEVICES, bundle, broker.address) as (go, counts),
    ):
        go.set()
        _serve(programs, link.url, _DEVICES)
        began = until(link.carried.total)
        ended = until(lambda: counts[1].value == _DEVICES, _PATIENCE_S)
        return Crossing(
            ideal_bytes=(_DEVICES + 2) * _size_of_prompts(bundle),
            bytes_per_s=_AGGREGATOR_BYTES_PER_S,
            carried_bytes=link.carried.total(),
            seconds=ended - began,
        )


def on_a_devices_link(folder: Path, fault: str | None, delay_s: float, seed: int) -> Crossing:
    """At best it carries the first prompts, the update and the result."""
    bundle = aggregator_bundle(folder / "bundle")
    with (
        Mosquitto(folder) as broker,
        NarrowLink(broker.address, _DEVICE_BYTES_PER_S, delay_s) as link,
        Programs(folder) as programs,
    ):
        _serve(programs, broker.url, 1)
        with crowd(1, bundle, link.address) as (go, counts):
            go.set()
            began = until(link.carried.total)
            with _breaking(fault and getattr(link, fault), random.Random(seed)) as breaks:
                ended = until(lambda: counts[1].value, _PATIENCE_S)
        return Crossing(
            ideal_bytes=3 * _size_of_prompts(bundle),
            bytes_per_s=_DEVICE_BYTES_PER_S,
            carried_bytes=link.carried.total(),
            seconds=ended - began,
            breaks=sum(at + _BREAK_S <= ended for at in breaks),
        )


def _serve(programs: Programs, url: str, devices: int) -> None:
    rules = ["--rounds", 1, "--min-clients", devices, "--state", "state"]
    programs.start("fedprompt", "serve", "--mqtt", url, *rules).wait_for("Connected")


def _size_of_prompts(bundle: Bundle) -> int:
    """An update's size is within a few hundred bytes of it."""
    return (bundle.folder / FIRST_PROMPTS).stat().st_size


@contextmanager
def _breaking(fault: Callable[[float], None] | None, rng: random.Random) -> Iterator[list[float]]:
    """Give the moments at which the link has broken."""
    ended = threading.Event()
    breaks: list[float] = []

    def break_again_and_again() -> None:
        while fault and not ended.wait(rng.uniform(*_BETWEEN_BREAKS_S)):
            breaks.append(time.monotonic())
            fault(_BREAK_S)
            ended.wait(_BREAK_S)

    thread = threading.Thread(target=break_again_and_again)
    thread.start()
    try:
        yield breaks
    finally:
        ended.set()
        thread.join()


def main() -> None:
    cases = ["aggregator", "device", "stall", "cut"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slow_links", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--delay", type=float, default=0.3, help="seconds, each way")
    parser.add_argument("--seed", type=int, default=0, help="of the breaks")
    given = parser.parse_args()
    rows = [["case", "bytes, over the ideal", "time, over the ideal", "breaks"]]
    for case in given.cases:
        print(f"Running {case}, for about two minutes", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            if case == "aggregator":
                crossing = on_the_aggregators_link(Path(folder))
            else:
                fault = None if case == "device" else case
                crossing = on_a_devices_link(Path(folder), fault, given.delay, given.seed)
        rows.append(crossing.row(case))
    print(aligned(rows))


if __name__ == "__main__":
    main()

"""A site of two devices through simulated days of synthetic traffic and faults."""

import random
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from statistics import median

import httpx
import pytest

from fedprompt.broker.transport.embedded import free_port
from tests.soak.installation import ROOT, Usage, usage_of
from tests.soak.simulated_time import SimulatedTime
from tests.soak.soak import DAY_S
from tests.soak.surroundings import CAMERAS, STALLS, Surroundings
from tests.soak.test_soak import ALLOWED, DAYS, LAST_DAYS, SEED, WEEK
from tests.support.detectors import stall_detector
from tests.support.insides import contents_of
from tests.support.waiting import wait_until

pytestmark = pytest.mark.real

RETENTION_H = 36
KILLS = ("kill_site", "kill_device")
OTHER_FAULTS = ("broker_outage", "reload", "calm")


class Shop:
    """Three real programs, and a record of what the site must hold. Each device has one camera."""

    def __init__(self, folder, bundle, broker, surroundings):
        self.folder, self.broker, self.surroundings = folder, broker, surroundings
        self.clocks = SimulatedTime(folder / "clocks")
        self.random = random.Random(SEED)
        self.programs = {}
        self.forgotten = []
        port = free_port()
        self.api = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
        self._commands = {
            "site": [
                *("site", "--name", "shop", "--mqtt", broker.url, "--api", port),
                *("--retention", f"{RETENTION_H}h"),
            ]
        }
        detector = stall_detector(folder / "stalls.onnx")
        for name in CAMERAS:
            (config := folder / f"{name}.toml").write_text(
                f'[cameras.cam]\nsource = "{surroundings.url}/{name}"\n'
            )
            self._commands[name] = [
                *("run", "--config", config, "--id", name, "--bundle", bundle.folder),
                *("--site", "shop", "--site-mqtt", broker.url, "--engine", "cpu", "--threads", 1),
                *("--detector", detector, "--detector-format", "yolov8"),
            ]

    def start(self, name):
        program = [sys.executable, "-m", "tests.soak.simulated_time", self.clocks.path]
        places = [
            "--state",
            self.folder / name,
            "--events",
            self.folder / name / "events.jsonl",
            "--events",
            "-",
        ]
        command = list(map(str, [*program, *self._commands[name], *places]))
        with (self.folder / f"{name}.log").open("a") as log:
            self.programs[name] = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log)

    def kill(self, *names):
        for name in names or list(self.programs):
            self.programs[name].kill()
            self.programs[name].wait()

    def day(self, fault):
        self.visit()
        self.await_calm()
        name = f"Drawn figure {len(self.forgotten):04}"
        ((number,),) = self.query("site", "SELECT max(number) FROM people")
        self.api.patch(f"/v1/people/{number}", json={"name": name}).raise_for_status()
        self.until(lambda: any(self.holds(device, name) for device in CAMERAS))
        getattr(self, fault)()
        self.await_calm()
        ((number,),) = self.query("site", f"SELECT number FROM people WHERE name = '{name}'")
        self.api.delete(f"/v1/people/{number}").raise_for_status()
        self.forgotten.append(name)
        self.await_calm()
        assert not any(self.holds(own, name) for own in self.programs for name in self.forgotten)
        self.check_retention()

    def visit(self):
        """A crowd stands before each camera until its device has stored it, and leaves."""
        looks = self.random.sample(range(30), STALLS)
        before = {name: len(self.keys(name)) for name in CAMERAS}
        left = {name: self.departures(name) for name in CAMERAS}
        for name in CAMERAS:
            self.surroundings.show(name, looks)
        self.until(lambda: all(len(self.keys(own)) >= before[own] + STALLS for own in CAMERAS))
        for name in CAMERAS:
            self.surroundings.show(name, [])
        # Or the next crowd may continue a track.
        self.until(lambda: all(self.departures(own) >= left[own] + STALLS for own in CAMERAS))

    def departures(self, name):
        return (self.folder / f"{name}.log").read_text().count('"event": "left"')

    def calm(self):
        self.visit()

    def kill_site(self):
        self.kill("site")
        self.visit()
        self.start("site")

    def kill_device(self):
        """With tracks in its spool."""
        self.broker.stop()
        self.visit()
        self.kill(name := self.random.choice(CAMERAS))
        self.broker.start()
        self.start(name)

    def broker_outage(self):
        self.broker.stop()
        self.visit()
        self.broker.start()

    def reload(self):
        """A camera gets another setting, which opens it anew."""
        name = self.random.choice(CAMERAS)
        config, log = self.folder / f"{name}.toml", self.folder / f"{name}.log"
        text, extra = config.read_text(), 'decoder = "software"\n'
        config.write_text(text.removesuffix(extra) if extra in text else text + extra)
        reloads = log.read_text().count("Reloaded")
        self.programs[name].send_signal(signal.SIGHUP)
        self.until(lambda: log.read_text().count("Reloaded") > reloads)
        self.await_calm()
        self.visit()

    def await_calm(self):
        """All is well, nobody is in view, and each sighting has one person on device and site."""

        def is_calm():
            with suppress(httpx.TransportError):
                cameras = self.api.get("/v1/cameras").json()
                return (
                    self.api.get("/v1/health").json()["healthy"]
                    and [own["connected"] and not own["tracks"] for own in cameras] == [True] * 2
                    and not any(
                        own["awaited_erasures"] for own in self.api.get("/v1/devices").json()
                    )
                    and not any(self.query(name, "SELECT 1 FROM spool") for name in CAMERAS)
                    and self.people("site") == self.people(CAMERAS[0]) | self.people(CAMERAS[1])
                )

        self.until(is_calm)

    def check_retention(self):
        """Yesterday's sightings expire everywhere, and the report loses nothing by it."""
        visits = self.api.get("/v1/report").json()["visits"]
        ((now,),) = self.query("site", "SELECT max(stored_at) FROM sightings")
        self.clocks.skip(DAY_S)
        old = f"SELECT 1 FROM sightings WHERE stored_at < {now - DAY_S / 2}"
        self.until(lambda: not any(self.query(name, old) for name in self.programs))
        self.await_calm()
        assert self.api.get("/v1/report").json()["visits"] == visits > 0

    def until(self, condition):
        def describe():
            return "\n".join(
                (self.folder / f"{own}.log").read_text()[-1500:] for own in self.programs
            )

        wait_until(condition, describe, pause_s=0.2)

    def query(self, name, statement):
        uri = f"file:{self.folder / name}/gallery.sqlite?mode=ro"
        with closing(sqlite3.connect(uri, 60, uri=True)) as file:
            return file.execute(statement).fetchall()

    def keys(self, name):
        return self.query(name, "SELECT key FROM sightings")

    def people(self, name):
        return dict(self.query(name, "SELECT key, person FROM sightings"))

    def holds(self, name, text):
        return text.encode() in contents_of((self.folder / name).iterdir())

    def usage(self):
        return {name: usage_of(own.pid, self.folder / name) for name, own in self.programs.items()}


@pytest.fixture
def shop(bundle, mosquitto, tmp_path):
    with ExitStack() as stack:
        shop = Shop(tmp_path, bundle, mosquitto, stack.enter_context(Surroundings()))
        stack.enter_context(closing(shop.api))
        stack.callback(shop.kill)
        for name in ("site", *CAMERAS):
            shop.start(name)
        shop.await_calm()
        yield shop
        assert not any("Traceback" in log.read_text() for log in tmp_path.glob("*.log"))


def test_three_days(shop):
    for fault in ("kill_site", "reload", "kill_device"):
        shop.day(fault)


@pytest.mark.skipif(not DAYS, reason="run it with `make soak`")
def test_a_month(shop):
    """A kill would hide a leak, so kills are in the first week and the last days."""
    usages: list[dict[str, Usage]] = []
    for day in range(DAYS):
        faults = OTHER_FAULTS if WEEK - 1 <= day < DAYS - LAST_DAYS else KILLS + OTHER_FAULTS
        shop.day(fault := shop.random.choice(faults))
        usages.append(shop.usage())
        print(f"\nday {day + 1}, {fault}: {usages[-1]}", end="")
    unkilled = usages[WEEK:-LAST_DAYS]
    for name in usages[0]:
        for field, allowed in ALLOWED._asdict().items():
            values = [getattr(usage[name], field) for usage in unkilled]
            assert median(values[-5:]) <= median(values[:5]) + allowed, (name, field, values)

"""What a stop, a kill, an erasure or a second run does to a recording's counts and events."""

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fedprompt.core import uptime
from fedprompt.edge_runtime.app import DeviceApp
from fedprompt.edge_runtime.config import DeviceConfig
from tests.support.insides import database_of
from tests.support.scenes import Walk, film
from tests.support.waiting import PATIENCE_S, wait_until

CONFIG = """
bundle = "{bundle}"
engine = "cpu"
state = "state"
events = "events.jsonl"
[cameras.door]
source = "a.mkv"
detections = "a.txt"
lines.gate = [[0.2, 1], [0.2, 0]]
zones.all = [[0, 0], [1, 0], [1, 1], [0, 1]]
"""
WALKS = [Walk(person, 1 + 50 * person) for person in range(4)]


class Runs:
    def __init__(self, folder, bundle):
        self.folder = folder
        self.config = folder / "device.toml"
        self.config.write_text(CONFIG.format(bundle=bundle.folder))

    def app(self, **flags):
        return DeviceApp(DeviceConfig.load(self.config, flags))

    def run(self, frames=10**6, **flags):
        """Return the counts after so many frames, and a stop."""
        with self.app(**flags) as app:
            self.step(app, frames)
            app.pipeline.close()
            return counts_of(app)

    def step(self, app, frames):
        for _ in range(frames):
            if not app.pipeline.has_ended:
                app.pipeline.step()

    def events(self, kind):
        lines = (self.folder / "events.jsonl").read_text().splitlines()
        return [own for own in map(json.loads, lines) if own["event"] == kind]


def counts_of(app):
    report = app.gallery.service.report()
    crossed = sum(line.crossed_in + line.crossed_out for line in report.lines)
    return database_of(app.gallery).count("sightings"), crossed, report.zones[0].stays


@pytest.fixture
def runs(tmp_path, bundle):
    film(tmp_path / "a.mkv", *WALKS)
    return Runs(tmp_path, bundle)


@pytest.mark.parametrize("stopped_at", [8, 49, 62, 114])
def test_a_stopped_recording_goes_on_and_counts_nothing_twice(runs, stopped_at):
    runs.run(stopped_at)
    assert runs.run() == (4, 4, 4)
    first_walks = [own for own in runs.events("crossed") if own["frame"] < 50]
    assert len(first_walks) == 1 or stopped_at < 49


def test_a_finished_recording_is_counted_anew_and_keeps_names_and_erasures(runs):
    runs.run()
    with runs.app() as app:
        keys = [seen.key for seen in database_of(app.gallery).where("TRUE ORDER BY start_at")]
        for key in keys[:2]:
            if (
                len(app.gallery.show(number := app.gallery.service.person_of(key).number).sightings)
                > 1
            ):
                app.gallery.split(number, [key])
        app.gallery.rename(app.gallery.service.person_of(keys[0]).number, "Ana")
        app.gallery.forget(app.gallery.service.person_of(keys[1]).number)
    assert runs.run() == (3, 3, 3)
    assert runs.events("identified")[4]["name"] == "Ana"

    runs.config.write_text(runs.config.read_text() + "lines.new = [[0.21, 1], [0.21, 0]]\n")
    assert runs.run() == (3, 6, 3)


def test_what_another_detector_no_longer_finds_is_dropped(runs):
    runs.run()
    rows = (runs.folder / "a.txt").read_text().splitlines(keepends=True)
    (runs.folder / "a.txt").write_text("".join(rows[17:]))
    assert runs.run() == (3, 3, 3)


def test_a_recording_that_has_expired_into_the_hourly_counts_is_not_added_again(runs, monkeypatch):
    runs.run(retention="1h")
    real = uptime.uptime_s
    monkeypatch.setattr(uptime, "uptime_s", lambda: real() + 7200)
    assert runs.run()[1:] == (4, 4)


def test_the_same_file_at_another_start_is_another_recording(runs):
    runs.run()
    runs.config.write_text(runs.config.read_text() + "start = 2026-03-01T09:00:00Z\n")
    assert runs.run() == (8, 8, 8)


def test_someone_who_is_forgotten_in_view_is_not_stored_again_and_receivers_hear(runs):
    film(runs.folder / "a.mkv", Walk(0, 1, frames=60))
    with runs.app() as app:
        runs.step(app, 20)
        ana = app.gallery.rename(1, "Ana")
        runs.step(app, 10)
        app.gallery.forget(1)
        runs.step(app, 100)
        assert app.gallery.people() == [] and app.gallery.service.report().zones[0].stays == 0
        wait_until(lambda: runs.events("forgotten"))
    assert "Ana" not in (runs.folder / "events.jsonl").read_text()
    runs.run()
    (event,) = runs.events("forgotten")
    assert (event["person"], event["fleet_id"]) == (1, ana.fleet_id)


def test_an_erasure_while_the_device_is_stopped_is_announced_at_its_next_start(runs, command):
    runs.run()
    command(f"edge_runtime gallery forget 1 --state {runs.folder / 'state'}")
    runs.run(1)
    assert [own["person"] for own in runs.events("forgotten")] == [1]


def test_a_long_stay_is_stored_as_it_goes_on(runs, monkeypatch):
    for module in ("association", "zone_watch"):
        monkeypatch.setattr(f"fedprompt.edge_runtime.video.{module}.TOLD_EVERY_S", 0.3)
    film(runs.folder / "a.mkv", Walk(0, 1, frames=64))
    with runs.app() as app:
        runs.step(app, 60)
        report = app.gallery.service.report()  # which is all that a kill would leave
    assert report.zones[0].stays == 1
    assert min(report.zones[0].total_dwell_s, report.cameras[0].total_dwell_s) >= 5.5


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_sigterm_stops_a_device_whose_stdout_is_full_and_the_file_lacks_nothing(runs):
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)))
    program = Path(sys.executable).with_name("edge_runtime")
    events = ["--events", "-", "--events", runs.folder / "events.jsonl"]
    with subprocess.Popen([program, "run", "--config", runs.config, *events], stdout=writer) as run:
        try:
            wait_until(
                lambda: (runs.folder / "events.jsonl").exists() and runs.events("identified")
            )
            run.terminate()
            assert run.wait(PATIENCE_S) == 143
        finally:
            run.kill()
            os.close(reader)
            os.close(writer)
    assert runs.events("left")

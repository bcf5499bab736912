"""Run a scene with one view on each device of a site, over Mosquitto, calmly and through faults.

The first row is one device with all the views. In the run with kills, the site, the broker and
each device are killed in turn while the videos play, and started again. In the last, the first
device cannot reach its broker until the scene is over.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import footage
from benchmarks.counts import grid
from fedprompt.broker.transport.embedded import free_port
from fedprompt.core.tables import aligned
from fedprompt.diagnostics.scenes.mot_files import read_boxes, read_truth
from fedprompt.diagnostics.scenes.scores import score_site
from tests.support.brokers import Mosquitto
from tests.support.programs import Programs, Running
from tests.support.waiting import wait_until

RUNS = ("one device", "calm", "kills", "cut off")

_PATIENCE_S = 1800
_EVENTS_BETWEEN_KILLS = 80


class Trial:
    """A site, and a device for each camera, in one folder."""

    def __init__(
        self,
        folder: Path,
        bundle: Path,
        cameras: dict[str, footage.Camera],
        broker: Mosquitto,
        programs: Programs,
    ) -> None:
        self.folder = folder
        self.cameras = cameras
        self.broker = broker
        self._bundle = bundle
        self._programs = programs

    def start_site(self) -> Running:
        site = self._programs.start(
            *("fedprompt", "site", "--name", "shop", "--mqtt", self.broker.url, "--state", "site")
        )
        site.wait_for("Connected to the broker")
        return site

    def start_device(self, name: str, *, writes_rows: bool, broker: str | None = None) -> Running:
        """Without MOT rows to write, a device that is started again goes on where it was."""
        (folder := self.folder / name).mkdir(exist_ok=True)
        lines = footage.config_of(self._bundle, {name: self.cameras[name]}).splitlines()
        left_out = ("retention",) if writes_rows else ("retention", "mot-out")
        config = folder / "device.toml"
        config.write_text("\n".join(line for line in lines if not line.startswith(left_out)))
        return self._programs.start(
            *("edge_runtime", "run", "--config", config, "--id", name, "--threads", 1),
            *("--site", "shop", "--site-mqtt", broker or self.broker.url),
        )

    def events(self) -> int:
        return sum(path.read_bytes().count(b"\n") for path in self.folder.glob("*/events.jsonl"))

    def await_more_events(self) -> None:
        wanted = self.events() + _EVENTS_BETWEEN_KILLS
        wait_until(lambda: self.events() >= wanted, timeout_s=_PATIENCE_S, pause_s=0.5)

    def report(self) -> dict:
        return self._programs.json("edge_runtime", "report", "--state", "site")


def calm(trial: Trial) -> None:
    trial.start_site()
    for device in [trial.start_device(name, writes_rows=True) for name in trial.cameras]:
        device.finish(timeout_s=_PATIENCE_S)


def with_kills(trial: Trial) -> None:
    def kill(program: Running) -> None:
        assert program.process.poll() is None, "The scene is too short for so many kills."
        program.process.kill()
        program.process.wait()

    site = trial.start_site()
    devices = {name: trial.start_device(name, writes_rows=False) for name in trial.cameras}
    trial.await_more_events()
    kill(site)
    trial.await_more_events()
    trial.start_site()
    trial.await_more_events()
    trial.broker.stop()
    trial.await_more_events()
    trial.broker.start()
    for name in trial.cameras:
        trial.await_more_events()
        kill(devices[name])
        devices[name] = trial.start_device(name, writes_rows=False)
    for device in devices.values():
        device.finish(timeout_s=_PATIENCE_S)


def cut_off(trial: Trial) -> None:
    trial.start_site()
    first, *others = trial.cameras
    away = trial.start_device(first, writes_rows=False, broker=f"mqtt://127.0.0.1:{free_port()}")
    for device in [trial.start_device(name, writes_rows=False) for name in others]:
        device.finish(timeout_s=_PATIENCE_S)
    assert "have not reached the site" in away.finish(1, _PATIENCE_S)
    # It comes back with another file, of nobody, so that only its spool can bring the scene.
    trial.cameras = {first: _empty(trial.cameras[first], trial.folder)}
    trial.start_device(first, writes_rows=False).finish(timeout_s=_PATIENCE_S)


def _empty(camera: footage.Camera, folder: Path) -> footage.Camera:
    from tests.support.scenes import Walk, film

    film(video := folder / "nobody.mkv", Walk(0, 1, frames=1))
    return replace(camera, video=video, detections=video.with_suffix(".txt"))


def _row(name: str, idf1: float | None, report: dict) -> list[str]:
    crossings = sum(own["crossed_in"] + own["crossed_out"] for own in report["lines"])
    in_zones_s = sum(own["total_dwell_s"] for own in report["zones"])
    routes = sum(own["walks"] for own in report["routes"])
    figures = report["people"], report["visits"], crossings, round(in_zones_s), routes
    return [name, "-" if idf1 is None else f"{idf1:.1f}", *map(str, figures)]


def _rows(given: argparse.Namespace, scratch: Path) -> Iterator[list[str]]:
    filmed = footage.cameras_of(given.scene, given.detections)
    cameras = footage.named([replace(own, layout=grid()) for own in filmed])
    truths = {name: read_truth(own.truth) for name, own in cameras.items() if own.truth}
    for name in given.runs:
        (folder := scratch / name).mkdir(parents=True)
        if name == "one device":
            result = footage.measure(given.bundle, list(cameras.values()), folder)
            yield _row(name, result.settled, json.loads((folder / footage.REPORT).read_text()))
            continue
        with Mosquitto(folder) as broker, Programs(folder) as programs:
            trial = Trial(folder, given.bundle, cameras, broker, programs)
            {"calm": calm, "kills": with_kills, "cut off": cut_off}[name](trial)
            idf1 = None
            if name == "calm" and truths:
                rows = {own: read_boxes(folder / own / f"{own}.mot.txt") for own in truths}
                idf1 = score_site({own: (truths[own], rows[own]) for own in truths}).overall.idf1
            yield _row(name, idf1, trial.report())


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.site_scene", description=__doc__)
    parser.add_argument("scene", type=Path, help="a folder with cam1.mp4, cam2.mp4 and their truth")
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    parser.add_argument("--detections", type=Path, help="as for benchmarks.footage")
    parser.add_argument("--keep", type=Path, help="a new folder for all that the runs write")
    given = parser.parse_args()
    table = [["run", "IDF1", "people", "visits", "crossings", "s in zones", "walks"]]
    with tempfile.TemporaryDirectory() as scratch:
        for row in _rows(given, (given.keep or Path(scratch)).resolve()):
            print(*row, flush=True)
            table.append(row)
    print(aligned(table))


if __name__ == "__main__":
    main()

"""SIGHUP has a running device take up the cameras of its config."""

import re
import signal

import httpx

from tests.soak.surroundings import Surroundings
from tests.support.detectors import stall_detector
from tests.support.scenes import Walk, film
from tests.support.waiting import wait_until


def test_cameras_are_added_changed_and_dropped_and_a_mistake_changes_nothing(
    programs, bundle, tmp_path
):
    def table(name, more=""):
        return f'[cameras.{name}]\nsource = "{around.url}/{name}"\n{more}\n'

    def reload(text):
        config.write_text(text)
        device.process.send_signal(signal.SIGHUP)

    def get(path):
        return httpx.get(f"{url}v1/{path}", trust_env=False, timeout=30).json()

    def connected():
        return [own["name"] for own in get("cameras") if own["connected"]]

    with Surroundings() as around:
        (config := tmp_path / "device.toml").write_text(table("door") + table("missing"))
        device = programs.start(
            *("edge_runtime", "run", "--config", config, "--bundle", bundle.folder, "--api", 0),
            *("--detector", stall_detector(tmp_path / "d.onnx"), "--detector-format", "yolov8"),
        )
        device.wait_for("door: connected")
        url = re.search(r"API: (\S+)", device.output)[1]

        reload(table("door") + table("yard"))
        wait_until(lambda: connected() == ["door", "yard"] and get("health")["healthy"])
        openings = device.output.count("door: connected")

        reload(table("door", "lines.gate = [[0, 0.5], [1, 0.5]]") + table("yard"))
        wait_until(lambda: get("cameras/door/zones")["lines"])

        reload(table("door", "lnes = 1"))
        wait_until(lambda: "not reloaded" in str(get("health")["problems"]))
        assert connected() == ["door", "yard"]
        assert device.output.count("door: connected") == openings
        device.process.terminate()
        device.finish(143)


def test_a_device_that_stays_after_its_recordings_still_reloads(programs, bundle, tmp_path):
    def table(name):
        return f'[cameras.{name}]\nsource = "door.mkv"\ndetections = "door.txt"\n'

    def reload(text):
        config.write_text(text)
        device.process.send_signal(signal.SIGHUP)

    def get(path):
        return httpx.get(f"{url}v1/{path}", trust_env=False, timeout=30).json()

    def ended():
        return [own["name"] for own in get("cameras") if own["ended"]]

    film(tmp_path / "door.mkv", Walk(0, 1))
    (config := tmp_path / "device.toml").write_text(table("door"))
    device = programs.start(
        *("edge_runtime", "run", "--config", config, "--bundle", bundle.folder, "--api", 0),
        "--stay",
    )
    device.wait_for("API: ")
    url = re.search(r"API: (\S+)", device.output)[1]
    wait_until(lambda: ended() == ["door"] and get("report")["people"])

    reload(table("door").replace("door.mkv", "missing.mkv"))
    device.wait_for("not reloaded")
    reload(table("door") + table("yard"))
    wait_until(lambda: ended() == ["door", "yard"])
    assert [own["stays"] for own in get("report")["cameras"]] == [1, 1]
    device.process.terminate()
    device.finish(143)

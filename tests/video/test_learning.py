"""Tuning with nothing but tracks."""

import re
import subprocess
import sys
from pathlib import Path

from tests.support.programs import UNLINKED
from tests.support.scenes import Walk, film


def test_a_camera_joins_rounds_with_nothing_but_its_video(bundle, mosquitto, programs, tmp_path):
    film(tmp_path / "a.mkv", *(Walk(n, 1 + 40 * (n // 4), lane=n % 4) for n in range(40)))
    shared = ["--bundle", bundle.folder, "--mqtt", mosquitto.url]
    serve = programs.start("fedprompt", "serve", *shared, "--rounds", 2)
    video = ["--source", "a.mkv", "--detections", "a.txt", "--stay"]
    output = programs.run(UNLINKED, "run", *shared, *video, "--id", "door", "--steps", 2)
    assert "Round 2 closed with door" in serve.finish()
    assert "cannot tell yet" in output or "Keeping the" in output  # one camera proves no gain
    assert not re.search("Serving the prompts of round [12]", output)
    assert output.count("joins no round yet. It has 0 of the 16 people") == 1


def test_a_run_without_end_rests_once_the_tracks_are_used_up(bundle, mosquitto, programs, tmp_path):
    film(tmp_path / "a.mkv", *(Walk(n, 1 + 40 * (n // 4), lane=n % 4) for n in range(40)))
    shared = ["--bundle", bundle.folder, "--mqtt", mosquitto.url]
    video = ["--source", "a.mkv", "--detections", "a.txt", "--stay"]
    brief = ["--steps", 1, "--set", "quiet_s=1"]
    device = programs.start(UNLINKED, "run", *shared, *video, "--id", "door", *brief)
    device.wait_for("camera1: 377 frames")  # so that all 40 tracks are in before any round
    serve = programs.start("fedprompt", "serve", *shared)
    serve.wait_for("Round 2 closed with door")
    device.wait_for("Tuning rests until 8 more tracks have come")
    serve.wait_for("Round 3: waiting for more devices")
    assert "Round 3: tuning" not in device.output


def test_watching_imports_no_torch(bundle, tmp_path):
    film(tmp_path / "a.mkv", Walk(0, 1))
    script = f"""
import sys
from fedprompt.cli import edge
flags = "--source a.mkv --detections a.txt --api 0 --events events.jsonl".split()
edge.app(["run", "--bundle", {str(bundle.folder)!r}, *flags], standalone_mode=False)
assert not {{"torch", "timm", "open_clip", "onnx"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=90)
    assert "identified" in Path(tmp_path, "events.jsonl").read_text()

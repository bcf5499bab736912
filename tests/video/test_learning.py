"""Tuning with nothing but tracks."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from fedprompt.core.vectors import unit
from fedprompt.data.tracks import Track, link, people_in
from tests.support.scenes import Walk, film

LOOKS = unit(np.random.default_rng(0).standard_normal((12, 64)))


def track(key, person, camera, beside=()):
    cast = np.eye(64)[ord(camera) % 64]
    vector = unit(LOOKS[person] + cast).astype(np.float32)
    return Track(key=key, camera=camera, beside=frozenset(beside), crops=[object], vector=vector)


def groups(tracks):
    return sorted(sorted(track.key for track in own) for own in link(tracks) if len(own) > 1)


def test_fragments_of_one_person_are_joined_unless_they_were_seen_together():
    crowd = [track(person, person, "a") for person in range(12)]
    assert groups([*crowd, track(20, 0, "a"), track(21, 1, "a", beside=[1])]) == [[0, 20]]


def test_people_are_matched_across_cameras_despite_each_ones_cast():
    tracks = [track(n, n, "a") for n in range(12)] + [track(20 + n, n, "b") for n in range(12)]
    assert groups(tracks) == [[n, 20 + n] for n in range(12)]


def test_one_camera_gets_a_restyled_second_view():
    crops = people_in([track(n, n, "a") for n in range(12)], seed=0)
    assert {(crop.label, crop.viewpoint) for crop in crops} == {
        (str(n), view) for n in range(12) for view in ("a", "a/restyled")
    }


def test_a_camera_joins_rounds_with_nothing_but_its_video(bundle, mosquitto, programs, tmp_path):
    film(tmp_path / "a.mkv", *(Walk(n, 1 + 40 * (n // 4), lane=n % 4) for n in range(40)))
    shared = ["--bundle", bundle.folder, "--mqtt", mosquitto.url]
    serve = programs.start("fedprompt", "serve", *shared, "--rounds", 2)
    video = ["--source", "a.mkv", "--detections", "a.txt", "--threshold", 1, "--stay"]
    output = programs.run("edge_runtime", "run", *shared, *video, "--id", "door", "--steps", 2)
    assert "Round 2 closed with door" in serve.finish()
    assert "prompts of round" in output
    assert output.count("joins no round yet. It has 0 of the 16 people") == 1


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

"""Detecting in the part of a frame that holds people or has changed."""

from dataclasses import replace

import numpy as np
import pytest

from fedprompt.core.files import sha256_of
from fedprompt.edge_runtime.video.detectors import Detector, default
from fedprompt.edge_runtime.video.detectors.merging import iou
from fedprompt.edge_runtime.video.pipeline import Camera
from tests.support.fake_gpu.install import install_cuda_provider
from tests.support.insides import pipeline_of
from tests.support.scenes import HEIGHT, WIDTH
from tests.support.ssd import ssd_detector
from tests.support.stages import ScriptedSource, frame_of, frame_with, run_to_end


def focuses(gallery, script, **more):
    """In pixels, by the number of each frame that is detected."""
    found = {}

    def detector(frames):
        for own in frames:
            found[own.number] = None if own.focus is None else own.focus * (own.size * 2)
        return [own.boxes for own in frames]

    detector.has_windows = True
    source = ScriptedSource("door", [frame_with(n, *people) for n, people in script.items()])
    run_to_end(pipeline_of([Camera(source, **more)], detector, gallery, []))
    return found


def test_the_focus_holds_whoever_stands_or_comes_and_is_lifted_now_and_then(gallery):
    script = {n: [(0, 50, 40)] + [(1, 250 - n, 90)] * (n >= 30) for n in range(1, 50)}
    found = focuses(gallery, script)
    assert [n for n, focus in found.items() if focus is None] == [1, 2, 21, 41]
    for number in found.keys() - {1, 2, 21, 41}:
        expected = (50, 40, 82, 104) if number < 30 else (50, 40, 282 - number, 154)
        np.testing.assert_allclose(found[number], expected, atol=7)


def test_a_camera_that_asks_for_every_frame_has_them_whole(gallery):
    found = focuses(gallery, {n: [(0, 50, 40)] for n in range(1, 9)}, every_frame=True)
    assert list(found.values()) == [None] * 8


@pytest.fixture
def as_default(tmp_path, monkeypatch):
    """A small SSD that stands in for the default one, with its input the size of a frame."""
    path = ssd_detector(tmp_path / default.DEFAULT.name, size=(HEIGHT, WIDTH), has_one_head=True)
    paths = path, path.with_suffix(".bin")
    files = tuple(default.File(own.name, own.stat().st_size, sha256_of(own)) for own in paths)
    monkeypatch.setattr(default, "DEFAULT", replace(default.DEFAULT, files=files))
    return path


@pytest.mark.parametrize("engine", ["cpu", "openvino"])
def test_a_window_gives_the_boxes_that_the_whole_frame_has_there(as_default, engine):
    detector = Detector(as_default, engine=engine, score=0.5)
    frame = frame_of(np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8), 1)
    focus = np.array([0.5, 0.3, 0.9, 0.8])
    whole, part = detector([frame, replace(frame, focus=focus)])
    centres = (part.corners[:, :2] + part.corners[:, 2:]) / 2 / frame.size
    assert len(whole.scores) > 2 * len(part.scores) > 4
    assert ((centres >= focus[:2]) & (centres <= focus[2:])).all()
    assert np.median(iou(part.corners, whole.corners).max(1)) > 0.95


def test_a_gpu_and_any_other_detector_take_whole_frames(as_default, tmp_path, monkeypatch):
    assert Detector(as_default, engine="cpu").has_windows
    assert not Detector(ssd_detector(tmp_path / "other.xml"), engine="cpu").has_windows
    install_cuda_provider(monkeypatch)
    assert not Detector(as_default, engine="cuda").has_windows

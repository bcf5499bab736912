"""OpenVINO writes a small SSD and runs it. Its ONNX form must find the same boxes."""

from dataclasses import replace

import av
import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.edge_runtime.video.detectors import Detector
from fedprompt.edge_runtime.video.detectors.presets import PRESETS
from fedprompt.edge_runtime.video.frames import Frame
from tests.support.ssd import HEIGHT, WIDTH, found_by_openvino, ssd_detector

PIXELS = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
FRAME = Frame(av.VideoFrame.from_ndarray(PIXELS, "bgr24"), 1, 0)


@pytest.mark.parametrize(
    ("engine", "person", "settings"),
    [
        ("cpu", 1, {}),
        ("openvino", 1, {"in_halves": True}),
        ("cpu", 1, {"classes": 3}),
        ("cpu", 0, {"background": 1}),
    ],
)
def test_an_ssd_finds_the_boxes_that_openvino_finds(
    engine, person, settings, tmp_path, monkeypatch
):
    monkeypatch.setitem(PRESETS, "ssd", replace(PRESETS["ssd"], allows_bf16=False))
    path = ssd_detector(tmp_path / "d.xml", **settings)
    rows = found_by_openvino(path, PIXELS)
    expected = rows[(rows[:, 1] == person) & (rows[:, 2] >= 0.2)]
    (boxes,) = Detector(path, engine=engine)([FRAME])
    assert len(expected) > 3
    np.testing.assert_allclose(boxes.corners, expected[:, 3:] * (2 * [WIDTH, HEIGHT]), atol=0.01)
    scores = np.interp(expected[:, 2], (0.2, 0.7, 1), (0.2, 0.5, 1))
    np.testing.assert_allclose(boxes.scores, scores, atol=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</net>", "", "no element found"),
        ('version="11"', 'version="7"', "its version is 7"),
        ('type="Elu"', 'type="FakeQuantize"', "the type FakeQuantize are not supported"),
        ("<dim>1</dim>", "<dim>-1</dim>", "shapes are not fixed"),
        ("CENTER_SIZE", "CORNER", "not coded as"),
        ('offset="0"', 'offset="9999999"', "with its own .bin"),
        ('from-layer="1"', 'from-layer="999"', "Cannot read"),
    ],
)
def test_an_ir_that_cannot_be_converted_says_why(old, new, cause, tmp_path):
    path = ssd_detector(tmp_path / "d.xml")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(FedPromptError, match=cause):
        Detector(path)


def test_an_ir_needs_both_its_files(tmp_path):
    path = ssd_detector(tmp_path / "d.xml")
    with pytest.raises(FedPromptError, match=r"or an IR's \.xml"):
        Detector(tmp_path / "d.bin")
    (tmp_path / "d.bin").unlink()
    with pytest.raises(FedPromptError, match=r"needs its weights in .*d\.bin"):
        Detector(path)

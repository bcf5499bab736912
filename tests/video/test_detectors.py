"""Each layout must give the same box."""

import av
import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.edge_runtime.video.detector import Detector
from fedprompt.edge_runtime.video.frames import Frame
from tests.support.detectors import fixed_detector

FRAME = Frame(av.VideoFrame.from_ndarray(np.zeros((320, 640, 3), np.uint8), "rgb24"), 1, 0)
PADDED, RELATIVE, OTHER = [48, 48, 32, 64], [0.15, 0.3, 0.1, 0.4], [0.7, 0.7, 0.2, 0.2]


def table(count, width, *rows, fill=0.0):
    found = np.full((1, count, width), fill)
    for index, row in enumerate(rows):
        found[0, index, : len(row)] = row
    return found


CAR = [200, 100, 50, 50]
LAYOUTS = {
    "yolov8": {
        "output0": table(
            2100, 84, [*PADDED, 0.9], [49, 48, 32, 64, 0.8], [*CAR, 0, 0, 0.9]
        ).swapaxes(1, 2)
    },
    "yolov8 of one class": {"output0": table(2100, 5, [*PADDED, 0.9]).swapaxes(1, 2)},
    "yolov5": {"output0": table(6300, 85, [*PADDED, 1, 0.9], [*CAR, 1, 0, 0, 0.9])},
    "end to end": {"output0": table(300, 6, [32, 16, 64, 80, 0.9, 0], [*CAR, 0.9, 2])},
    "rt-detr": {"output0": table(300, 84, [*RELATIVE, 0.9], [*OTHER, 0, 0, 0.9])},
    "detr": {
        "logits": table(100, 92, [0, np.log(9 * 91)], [0, 0, 0, 9]),
        "pred_boxes": table(100, 4, RELATIVE, OTHER),
    },
    "rf-detr": {
        "dets": table(300, 4, RELATIVE, OTHER),
        "labels": table(300, 91, [-9, np.log(9)], [-9, -9, -9, 9], fill=-9.0),
    },
    "labelled": {
        "labels": np.array([[0, 2]]),
        "boxes": [[[32.0, 32, 64, 160], CAR]],
        "scores": [[0.9, 0.9]],
    },
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout(name, tmp_path):
    boxes = Detector(fixed_detector(tmp_path / "d.onnx", LAYOUTS[name]))(FRAME)
    np.testing.assert_allclose(boxes.corners, [[64, 32, 128, 160]], atol=0.01)
    np.testing.assert_allclose(boxes.scores, [0.9], atol=0.001)


def test_another_class_can_be_the_person(tmp_path):
    path = fixed_detector(tmp_path / "d.onnx", LAYOUTS["yolov8"])
    np.testing.assert_allclose(Detector(path, person=2)(FRAME).corners, [[350, 150, 450, 250]])
    with pytest.raises(FedPromptError, match="no class 80"):
        Detector(path, person=80)


def test_a_model_that_is_no_detector_is_refused(tmp_path):
    with pytest.raises(FedPromptError, match="unknown layout"):
        Detector(fixed_detector(tmp_path / "d.onnx", {"logits": np.zeros((1, 1000))}))

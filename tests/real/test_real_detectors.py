"""The default detector on real people, and graphs of transformers' own models."""

import itertools

import av
import numpy as np
import pytest
import torch
import transformers

from fedprompt.edge_runtime.video.detectors import Detector, default
from fedprompt.edge_runtime.video.detectors.merging import iou
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.export.detector import export_detector
from tests.support.ssd import found_by_openvino

pytestmark = pytest.mark.real

SIDE = 128


def best_ious(boxes, others):
    return iou(boxes, others).max(1, initial=0)


@pytest.mark.parametrize("engine", ["cpu", "openvino"])
@pytest.mark.parametrize(
    ("folder", "published"), [("peers", default.DEFAULT), ("fastestdet", default.FASTESTDET)]
)
def test_a_published_one_finds_most_people_and_little_else(folder, published, engine, real_data):
    assert all(file.is_at(real_data(folder) / file.name) for file in published.files)
    path = real_data(folder) / published.name
    truth = np.loadtxt(real_data("pets") / "gt.txt", delimiter=",")
    with av.open(str(real_data("video") / "vtest.avi")) as video:
        pictures = itertools.islice(enumerate(video.decode(video=0), 1), 0, 397, 10)
        frames = [Frame(picture, number, 0) for number, picture in pictures]
    were_found = []
    were_people = []
    for frame, boxes in zip(frames, Detector(path, engine=engine)(frames), strict=True):
        people = truth[truth[:, 0] == frame.number, 2:6]
        people[:, 2:] += people[:, :2]
        were_found.extend(best_ious(people, boxes.corners) >= 0.5)
        were_people.extend(best_ious(boxes.corners[boxes.scores >= 0.5], people) >= 0.5)
    assert np.mean(were_found) > 0.8
    assert np.mean(were_people) > 0.85


def test_the_default_detector_in_onnx_finds_what_openvino_finds_in_its_ir(real_data):
    path = real_data("peers") / default.DEFAULT.name
    with av.open(str(real_data("video") / "vtest.avi")) as video:
        frame = Frame(next(video.decode(video=0)), 1, 0)
    rows = found_by_openvino(path, frame.resized(544, 320, "bgr24"))
    expected = rows[rows[:, 2] >= 0.7, 3:] * (2 * frame.size)
    (boxes,) = Detector(path, engine="cpu")([frame])
    assert len(expected) >= 2
    np.testing.assert_allclose(boxes.corners[boxes.scores >= 0.5], expected, atol=0.01)


class LogitsAndBoxes(torch.nn.Module):
    """The usual export of a DETR."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        found = self.model(pixel_values=images)
        return found.logits, found.pred_boxes


@pytest.mark.filterwarnings("ignore")  # of the trace
@pytest.mark.parametrize("by_export_detector", [False, True])
@pytest.mark.parametrize("family", ["Detr", "ConditionalDetr"])
def test_a_fine_tuned_detr_is_read_as_its_own_code_reads_it(family, by_export_detector, tmp_path):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(
        backbone_config=transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
        ),
        id2label={0: "person"},
        d_model=32,
        encoder_layers=1,
        decoder_layers=1,
        num_queries=10,
        init_std=0.1,
    )
    model = getattr(transformers, f"{family}ForObjectDetection")(config).eval()
    processor = getattr(transformers, f"{family}ImageProcessor")(do_resize=False)
    pixels = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
    images = processor(images=pixels, return_tensors="pt")["pixel_values"]
    with torch.no_grad():
        outputs = model(pixel_values=images)
    (expected,) = processor.post_process_object_detection(outputs, 0, [(SIDE, SIDE)])
    best = expected["scores"].argmax()

    path = tmp_path / "d.onnx"
    if by_export_detector:
        model.save_pretrained(tmp_path)
        processor.save_pretrained(tmp_path)
        export_detector(str(tmp_path), (SIDE, SIDE), path)
    else:
        torch.onnx.export(LogitsAndBoxes(model).eval(), (images,), path, dynamo=False)
    detector = Detector(path, score=float(expected["scores"][best]), engine="cpu")
    (boxes,) = detector([Frame(av.VideoFrame.from_ndarray(pixels, "rgb24"), 1, 0)])
    np.testing.assert_allclose(boxes.corners[0], expected["boxes"][best], atol=0.01)
    np.testing.assert_allclose(boxes.scores[0], 0.5, atol=1e-4)

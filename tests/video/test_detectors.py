"""Each family is fed as it was trained and gives the same box, or else its name is asked for."""

import av
import numpy as np
import pytest
from onnx import TensorProto

from fedprompt import FedPromptError
from fedprompt.core.images import IMAGENET_MEAN, IMAGENET_STD
from fedprompt.edge_runtime.video.detectors import Detector
from fedprompt.edge_runtime.video.detectors.feeding import Feeder
from fedprompt.edge_runtime.video.detectors.merging import join_tiles, suppress
from fedprompt.edge_runtime.video.detectors.presets import PRESETS
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.engines.onnx_runtime import CpuEngine
from tests.support.detectors import cell_detector, fixed_detector, spot_detector
from tests.support.fake_gpu import tensorrt
from tests.support.fake_gpu.install import install_cuda_provider, install_tensorrt


def frame_of(pixels):
    return Frame(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24"), 1, 0)


def red_spot(width, height, left, top, side):
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[top : top + side, left : left + side, 0] = 255
    return frame_of(pixels)


def table(count, width, *rows, fill=0.0):
    found = np.full((1, count, width), fill)
    for index, row in enumerate(rows):
        found[0, index, : len(row)] = row
    return found


def columns(count, height, *rows):
    return table(count, height, *rows).swapaxes(1, 2)


def undecoded(classes):
    """The person is in the cell of stride 16 at column 2 and row 3."""
    rows = table(2100, 5 + classes)
    rows[0, 1600 + 3 * 20 + 2, :6] = 1, 0, np.log(2), np.log(4), 1, 0.9
    return {"output": rows}


def cell_map():
    cells = np.zeros((1, 85, 20, 20))
    sizes = np.log([1 / 9, 4 / 6])
    cells[0, :6, 6, 3] = 0.94, 0, 0, *sizes, 0.94  # which is 0.9 on the common scale
    cells[0, :8, 12, 12] = 0.94, 0, 0, *sizes, 0, 0, 0.94
    return {"758": cells}


def detr(classes, person=0):
    logits = table(100, classes + 1)
    logits[0, :, -1] = 20
    logits[0, 0] = -20
    logits[0, 0, [person, -1]] = 3 + np.log(9), 3
    return {"logits": logits, "pred_boxes": table(100, 4, RELATIVE, OTHER)}


def sigmoids(classes, person=0):
    logits = table(300, classes, fill=-9.0)
    logits[0, 0, person] = np.log(9)
    return logits


def ultralytics(**more):
    names = "{0: 'person', 1: 'bicycle', 2: 'car'}"
    return {"metadata": {"author": "Ultralytics", "task": "detect", "names": names, **more}}


FLOAT = TensorProto.FLOAT
INT64 = TensorProto.INT64
COLOUR = np.array([255, 102, 51])
FRAME = frame_of(np.full((320, 640, 3), COLOUR, np.uint8))
PERSON = [64, 32, 128, 160]
# The same box on an input of 320 by 320.
PADDED = [48, 48, 32, 64]
PADDED_CORNERS = [32, 16, 64, 80]
RELATIVE = [0.15, 0.3, 0.1, 0.4]
CAR = [200, 100, 250, 150]
OTHER = [0.7, 0.7, 0.2, 0.2]
RANKED = ([*PADDED_CORNERS, 0.9, 0], [*CAR, 0.9, 2])
QUERY_BOXES = table(300, 4, RELATIVE, OTHER)
MASKS = np.zeros((1, 32, 80, 80))
YOLOV8 = {"o": columns(2100, 84, [*PADDED, 0.9], [49, 48, 32, 64, 0.8], [*CAR, 0, 0, 0.9])}
DECODED_YOLOX = {"o": table(2100, 85, [*PADDED, 1, 0.9])}

# Each is told with no flag: its format, its outputs, and anything else that its file holds.
# A wide frame fills 224 of the 320 rows. A car and a speck score as high as the person.
SSD_ROWS = table(
    200,
    7,
    [0, 1, 0.94, 0.1, 0.07, 0.2, 0.35],
    [0, 2, 0.94, 0.5, 0, 1, 1],
    [0, 1, 0.94, 0.8, -0.1, 0.9, 0.05],
)[None]
CERTAIN = {
    "yolov8": ("yolov8", YOLOV8),
    "yolov8 of one class": ("yolov8", {"o": columns(2100, 5, [*PADDED, 0.9])}),
    "yolov8 pose": ("yolov8", {"o": columns(2100, 56, [*PADDED, 0.9, 50, 20, 0.99])}),
    "yolov8 masks": ("yolov8", {"o": columns(2100, 116, [*PADDED, 0.9]), "masks": MASKS}),
    "yolov5": ("yolov5", {"o": table(6300, 85, [*PADDED, 1, 0.9], [*CAR, 1, 0, 0, 0.9])}),
    "yolov5 of one class": ("yolov5", {"o": table(6300, 6, [*PADDED, 0.9, 1])}),
    "yolov5 of four anchors": ("yolov5", {"o": table(8400, 85, [*PADDED, 1, 0.9])}),
    "yolov6": ("yolov5", {"o": table(2100, 85, [*PADDED, 0, 0.9]) + np.eye(85)[4]}),
    "end to end": ("yolo-end-to-end", {"o": table(300, 6, *RANKED)}),
    "end to end pose": ("yolo-end-to-end", {"o": table(300, 57, *RANKED)}),
    "end to end masks": ("yolo-end-to-end", {"o": table(300, 38, *RANKED), "masks": MASKS}),
    "end to end, few rows": (
        "yolo-end-to-end",
        {"o": table(20, 57, *RANKED)},
        ultralytics(end2end="True"),
    ),
    "yolox": ("yolox", undecoded(80)),
    "yolo-nas": (
        "yolo-nas",
        {"1": table(2100, 4, PADDED_CORNERS, CAR), "2": table(2100, 80, [0.9], [0, 0, 0.9])},
    ),
    "yolo-nas with NMS": (
        "yolo-nas-end-to-end",
        {
            "graph2_num_predictions": [[2]],
            "graph2_pred_boxes": table(3, 4, PADDED_CORNERS, CAR, fill=-1.0),
            "graph2_pred_scores": [[0.9, 0.9, -1]],
            "graph2_pred_classes": [[0, 2, -1]],
        },
    ),
    "ssd": ("ssd", {"o": SSD_ROWS}),
    "fastestdet": ("fastestdet", cell_map()),
    "export-detector": ("rt-detr", {"people": table(100, 5, [*RELATIVE, 0.9])}),
    "export-detector, a row a cell": ("rt-detr", {"people": table(500, 5, [*RELATIVE, 0.9])}),
    "rt-detr": ("rt-detr", {"o": table(300, 84, [*RELATIVE, 0.9], [*OTHER, 0, 0, 0.9])}),
    "rt-detr of 2": ("rt-detr", {"o": table(300, 6, [*RELATIVE, 0.9, 0.1], [*OTHER, 0.1, 0.9])}),
    "rt-detr of 365": ("rt-detr", {"o": table(300, 369, [*RELATIVE, 0.9], [*OTHER, 0, 0.9])}),
    "rt-detr end to end": (
        "rt-detr-end-to-end",
        {"o": table(300, 6, [*RELATIVE, 0.9, 0], [*OTHER, 0.9, 2])},
        ultralytics(end2end="True", head="RTDETRDecoder"),
    ),
    "rt-detr logits": ("rt-detr-logits", {"logits": sigmoids(80), "pred_boxes": QUERY_BOXES}),
    "rt-detr logits, fine-tuned": (
        "rt-detr-logits",
        {"logits": sigmoids(91, person=1), "pred_boxes": QUERY_BOXES},
        {"part": "/model/enc_score_head/Add"},
    ),
    "detr": ("detr", detr(91, person=1)),
    "detr of one class": ("detr", detr(1)),
    "detr of as many logits as a box has sides": ("detr", detr(3)),
    "detr of as many logits as COCO has classes": ("detr", detr(79)),
    "rf-detr": ("rf-detr", {"dets": QUERY_BOXES, "labels": sigmoids(91, person=1)}),
    "rf-detr, fine-tuned": ("rf-detr", {"dets": QUERY_BOXES, "labels": sigmoids(4)}),
    "deformable detr": (
        "rf-detr",
        {"logits": sigmoids(2), "pred_boxes": QUERY_BOXES},
        {"part": "model.level_embed"},
    ),
    "d-fine": (
        "d-fine",
        {"labels": [[0, 2]], "boxes": [[[32.0, 32, 64, 160], CAR]], "scores": [[0.9, 0.9]]},
    ),
}
IN_DOUBT = {
    "yolox-decoded": (DECODED_YOLOX, "yolov5, yolo-end-to-end, yolox-decoded"),
    "yolox-legacy": (undecoded(1), "yolox, yolox-legacy"),
    "rf-detr": (
        {"logits": sigmoids(2), "pred_boxes": QUERY_BOXES},
        "detr, rf-detr, rt-detr-logits",
    ),
}

SHARES = COLOUR / 255
NORMALISED = (SHARES - IMAGENET_MEAN) / IMAGENET_STD
GREY = 114 / 255
# What is fed at the top, and at the bottom, where a wide frame leaves padding or is stretched.
FED = {
    "ssd": (COLOUR[::-1], COLOUR[::-1]),
    "fastestdet": (SHARES[::-1], SHARES[::-1]),
    "fastestdet-tiled": (SHARES[::-1], SHARES[::-1]),
    "yolov8": (SHARES, GREY),
    "yolov5": (SHARES, GREY),
    "yolo-end-to-end": (SHARES, GREY),
    "yolox": (COLOUR[::-1], 114),
    "yolox-decoded": (COLOUR[::-1], 114),
    "yolox-legacy": (NORMALISED, (GREY - np.array(IMAGENET_MEAN)) / IMAGENET_STD),
    "yolo-nas": (SHARES, GREY),
    "yolo-nas-end-to-end": (SHARES, GREY),
    "detr": (NORMALISED, NORMALISED),
    "rf-detr": (NORMALISED, NORMALISED),
    "rt-detr": (SHARES, SHARES),
    "rt-detr-end-to-end": (SHARES, SHARES),
    "rt-detr-logits": (SHARES, SHARES),
    "d-fine": (SHARES, SHARES),
}
OUTPUTS = {
    **{format: outputs for format, outputs, *_ in CERTAIN.values()},
    **{format: outputs for format, (outputs, _) in IN_DOUBT.items()},
    "fastestdet-tiled": cell_map(),
}


@pytest.fixture
def open_fixed(tmp_path):
    def opened(outputs, file=None, **settings):
        path = fixed_detector(tmp_path / "d.onnx", outputs, **(file or {}))
        return Detector(path, engine="cpu", threads=1, **settings)

    return opened


@pytest.fixture
def fed(monkeypatch):
    """The inputs of each call of the CPU engine."""
    calls = []
    run_all = CpuEngine.run_all

    def recorded(engine, inputs):
        calls.append(inputs)
        return run_all(engine, inputs)

    monkeypatch.setattr(CpuEngine, "run_all", recorded)
    return calls


def assert_finds_the_person(detector):
    (boxes,) = detector([FRAME])
    np.testing.assert_allclose(boxes.corners, [PERSON], atol=0.01)
    np.testing.assert_allclose(boxes.scores, [0.9], atol=0.001)


@pytest.mark.parametrize("name", CERTAIN)
def test_a_family_that_is_certain_needs_no_flag(name, open_fixed):
    format, *graph = CERTAIN[name]
    detector = open_fixed(*graph)
    assert detector.format == format
    assert_finds_the_person(detector)


@pytest.mark.parametrize("format", IN_DOUBT)
def test_a_family_in_doubt_is_asked_for(format, open_fixed):
    outputs, candidates = IN_DOUBT[format]
    with pytest.raises(FedPromptError, match=f"--detector-format with one of: {candidates}"):
        open_fixed(outputs)
    assert_finds_the_person(open_fixed(outputs, format=f" {format.upper().replace('-', '_')}"))


@pytest.mark.parametrize("shape", [(84, 100), (84, 8400), (252, 85), (300, 6), (100, 5)])
def test_a_graph_that_finds_nobody_needs_no_flag(shape, open_fixed):
    detector = open_fixed({"o": np.zeros((1, *shape))}, {"size": (64, 64)})
    assert [boxes.corners.shape for boxes in detector([FRAME, FRAME])] == [(0, 4)] * 2
    assert detector([]) == []


@pytest.mark.parametrize("format", PRESETS)
def test_a_family_is_fed_as_it_was_trained(format, open_fixed, fed):
    open_fixed(OUTPUTS[format], format=format)([FRAME])
    (image,) = fed[-1]["images"]
    top, bottom = FED[format]
    np.testing.assert_allclose(image[:, 159, 319], top, atol=0.01)
    np.testing.assert_allclose(image[:, 160, 0], bottom, atol=0.01)


@pytest.mark.parametrize(
    ("size", "filled"),
    [((400, 300), (320, 320)), ((90, 160), (252, 320)), ((384, 160), (320, 187))],
)
def test_an_ssd_is_fed_a_frame_that_is_stretched_only_so_far(size, filled, open_fixed, fed):
    open_fixed(OUTPUTS["ssd"])([frame_of(np.zeros((*size[::-1], 3), np.uint8))])
    is_frame = fed[-1]["images"][0, 0] == 0
    assert (is_frame[0].sum(), is_frame[:, 0].sum()) == filled


def test_a_graph_that_takes_bytes_scales_them_itself(open_fixed, fed):
    inputs = {"images": (TensorProto.UINT8, [1, 3, 320, 320])}
    assert_finds_the_person(open_fixed(OUTPUTS["yolo-nas-end-to-end"], {"inputs": inputs}))
    assert fed[-1]["images"][0, :, 0, 0].tolist() == COLOUR.tolist()


def test_free_sizes_half_precision_and_the_usual_other_inputs(open_fixed, fed):
    inputs = {
        "images": (TensorProto.FLOAT16, [1, "channels", 320, "width"]),
        "orig_target_sizes": (INT64, [1, 2]),
        "pixel_mask": (INT64, [1, 64, 64]),
    }
    outputs = {"o": columns(2100, 5, [300, 160, 400, 300, 0.9], [301, 160, 400, 300, 0.8])}
    (boxes,) = open_fixed({"o": outputs["o"].astype(np.float16)}, {"inputs": inputs})([FRAME])
    assert boxes.corners.tolist() == [[100, 10, 500, 310]]
    assert fed[-1]["orig_target_sizes"].tolist() == [[640, 320]]
    assert fed[-1]["pixel_mask"].all()


@pytest.mark.parametrize(
    ("score", "expected"), [(None, [0.9, 0.3]), (0.3, [0.9286, 0.5, 0.25]), (0.9, [0.5])]
)
def test_the_score_that_starts_a_track_becomes_a_half(score, expected, open_fixed):
    rows = [[40 * n, 48, 32, 64, own] for n, own in enumerate((0.9, 0.3, 0.15, 0.1), 1)]
    (boxes,) = open_fixed({"o": columns(2100, 5, *rows)}, score=score)([FRAME])
    np.testing.assert_allclose(boxes.scores, expected, atol=0.001)


def test_boxes_that_are_not_numbers_are_dropped(open_fixed):
    rows = [*PADDED, 0.9], [np.inf, 9, 9, 9, 0.95], [99, 99, 9, 9, np.nan]
    assert_finds_the_person(open_fixed({"o": columns(2100, 5, *rows)}, format="yolov8"))


def test_the_class_of_people_is_given_or_read_from_the_names(open_fixed, caplog):
    named = ultralytics(names="{0: \"driver's seat\", 1: 'van', 2: 'Pedestrian'}")
    for detector in (open_fixed(YOLOV8, person_class=2), open_fixed(YOLOV8, named)):
        assert detector([FRAME])[0].corners.tolist() == [[150, 50, 650, 350]]
    assert "--person-class" not in caplog.text
    open_fixed(detr(3))
    assert "Give --person-class" in caplog.text


def test_a_named_format_that_gives_absurd_boxes_is_warned_of(open_fixed, caplog):
    open_fixed(undecoded(80), format="yolox")
    assert "do not fit" not in caplog.text
    open_fixed(undecoded(80), format="yolov5")
    assert "Try --detector-format with: yolox" in caplog.text


def taking(kind, shape, **more):
    return {"inputs": {"images": (kind, shape), **more}}


@pytest.mark.parametrize(
    ("outputs", "file", "settings", "message"),
    [
        ({"logits": np.zeros((1, 1000))}, {}, {}, "unknown layout"),
        ({"rows": np.zeros((3, 7))}, {}, {}, "no batch axis"),
        (YOLOV8, ultralytics(task="obb"), {}, "no upright boxes"),
        (YOLOV8, taking(FLOAT, [1, 320, 320, 3]), {}, "does not take images as"),
        (YOLOV8, taking(INT64, [1, 3, 320, 320]), {}, "images of int64"),
        (YOLOV8, taking(FLOAT, [1, 3, 64, 64], zoom=(FLOAT, [1])), {}, "called zoom"),
        (YOLOV8, {}, {"format": "detr"}, "cannot be in the format detr.*yolov8"),
        (YOLOV8, {}, {"format": "yolov88"}, "Unknown detector format.*yolov8"),
        (YOLOV8, {}, {"person_class": 80}, "no class 80"),
        (detr(3), {}, {"person_class": 3}, "no class 3"),
        (YOLOV8, {}, {"score": 70}, "above 0 and below 1"),
        (YOLOV8, {}, {"score": float("nan")}, "above 0 and below 1"),
    ],
)
def test_what_cannot_work_is_explained(outputs, file, settings, message, open_fixed):
    with pytest.raises(FedPromptError, match=message):
        open_fixed(outputs, file, **settings)


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent.onnx", "no detector at"), ("cut.onnx", "cannot load"), ("best.pt", "not an ONNX")],
)
def test_a_file_that_is_no_graph_is_explained(name, message, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(spot_detector(tmp_path / "best.pt").read_bytes()[:99])
    with pytest.raises(FedPromptError, match=message):
        Detector(tmp_path / name)


def assert_finds_each_cameras_spot(detector):
    """Eleven cameras, of two shapes, are more than one batch."""
    places = [(32 * (n % 3), 32 * (n // 3)) for n in range(11)]
    frames = [red_spot(96 * (1 + n % 2), 128, *place, 32) for n, place in enumerate(places)]
    # The grey of the padding is red enough for a weak box.
    found = [boxes.corners[boxes.scores > 0.5].tolist() for boxes in detector(frames)]
    assert found == [[[left, top, left + 32, top + 32]] for left, top in places]


@pytest.mark.parametrize(
    ("graph", "batches"),
    [({}, [8, 3]), ({"batch": 4}, [4] * 3), ({"is_batch_traced": True}, [1] * 11)],
)
def test_cameras_share_a_batch_where_the_graph_allows(graph, batches, tmp_path, fed):
    detector = Detector(spot_detector(tmp_path / "d.onnx", **graph), engine="cpu", threads=1)
    fed.clear()
    assert_finds_each_cameras_spot(detector)
    assert [len(inputs["images"]) for inputs in fed] == batches


def test_a_graph_with_nms_takes_one_frame_at_a_time(tmp_path, fed):
    """Its loop over the batch is traced for one frame, and may give the others nothing."""
    path = spot_detector(tmp_path / "d.onnx", part="NonMaxSuppression")
    assert_finds_each_cameras_spot(Detector(path, engine="cpu", threads=1))
    assert {len(inputs["images"]) for inputs in fed} == {1}


@pytest.mark.parametrize("batch", ["batch", 1])
@pytest.mark.parametrize(
    ("engine", "description"),
    [("openvino", "OpenVINO"), ("tensorrt", "TensorRT"), ("cuda", "on CUDA"), ("auto", "TensorRT")],
)
def test_every_engine_finds_the_same(engine, description, batch, tmp_path, monkeypatch):
    install_tensorrt(monkeypatch)
    if engine == "cuda":
        install_cuda_provider(monkeypatch)
    detector = Detector(spot_detector(tmp_path / "d.onnx", batch=batch), engine=engine, threads=1)
    assert description in detector.engine
    assert_finds_each_cameras_spot(detector)


def test_tensorrt_takes_several_inputs_and_outputs_of_any_type(tmp_path, monkeypatch):
    install_tensorrt(monkeypatch)
    file = taking(FLOAT, [1, 3, 320, 320], orig_target_sizes=(INT64, [1, 2]))
    detector = Detector(fixed_detector(tmp_path / "d.onnx", OUTPUTS["d-fine"], **file))
    assert detector.engine.startswith("TensorRT")
    assert_finds_the_person(detector)


@pytest.mark.parametrize(
    ("fault", "value", "warning"),
    [
        ("wrong_at_batch", 1, "is refused"),
        ("wrong_at_batch", 8, "is refused"),
        ("fails", "parse", "an unknown operator"),
        ("fails", "shape", "no fixed shape"),
    ],
)
def test_an_engine_that_fails_on_a_detector_gives_way(
    fault, value, warning, tmp_path, monkeypatch, caplog
):
    install_tensorrt(monkeypatch)
    setattr(tensorrt.state, fault, value)
    detector = Detector(spot_detector(tmp_path / "d.onnx"), engine="tensorrt", threads=1)
    assert "on CPU" in detector.engine
    assert warning in caplog.text
    assert_finds_each_cameras_spot(detector)


def test_an_unknown_engine_is_an_error(tmp_path):
    with pytest.raises(FedPromptError, match="Unknown engine"):
        Detector(spot_detector(tmp_path / "d.onnx"), engine="tpu")


@pytest.mark.parametrize("threads", [1, 2])
def test_two_tiles_find_a_spot_once_wherever_it_is(threads, tmp_path):
    path = cell_detector(tmp_path / "d.onnx")
    detector = Detector(path, format="fastestdet-tiled", engine="cpu", threads=threads)
    lefts = range(0, 512, 32)
    frames = [red_spot(512, 320, left, 64, 32) for left in lefts]
    *wide, upright = detector([*frames, red_spot(160, 160, 32, 64, 16)])
    expected = [[[left, 64, left + 32, 96]] for left in lefts]
    np.testing.assert_allclose([boxes.corners for boxes in wide], expected, atol=0.01)
    np.testing.assert_allclose(upright.corners, [[32, 64, 48, 80]], atol=0.01)


@pytest.mark.parametrize(("width", "tiles"), [(384, 1), (576, 2), (1200, 4)])
@pytest.mark.parametrize("format", ["fastestdet", "fastestdet-tiled"])
def test_a_panorama_is_cut_into_tiles_by_its_shape(format, width, tiles, tmp_path):
    preset = PRESETS[format]
    placement = Feeder(preset, (160, 160), takes_bytes=False).place(red_spot(width, 160, 0, 0, 1))
    assert len(placement.starts) == tiles * (1 + preset.is_tiled)
    detector = Detector(cell_detector(tmp_path / "d.onnx"), format=format, engine="cpu")
    lefts = range(0, width - 80, 37)
    found = detector([red_spot(width, 160, left, 64, 80) for left in lefts])
    for left, boxes in zip(lefts, found, strict=True):
        middles = boxes.corners[:, [0, 2]].mean(1)
        assert len(middles) and (abs(middles - (left + 40)) <= 48).all()  # a cell may stick out


def test_a_person_whom_both_tiles_cut_is_made_whole():
    left = np.array([[60.0, 10, 160, 150, 0.8], [5, 10, 25, 60, 0.7]])
    right = np.array([[96.0, 12, 200, 150, 0.9]])
    joined = join_tiles(left, right, 96, 160)
    assert joined.tolist() == [[5, 10, 25, 60, 0.7], [60, 12, 200, 150, 0.9]]


def test_a_suppressed_box_suppresses_no_other():
    rows = np.array([[4, 0, 14, 10, 0.7], [2, 0, 12, 10, 0.8], [0, 0, 10, 10, 0.9]])
    assert suppress(rows, 0.6)[:, 4].tolist() == [0.9, 0.7]

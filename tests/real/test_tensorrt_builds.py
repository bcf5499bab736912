"""NVIDIA's own parser and builder take our graphs. TensorRT for RTX needs no GPU for that."""

import os
import platform
import subprocess
import sys

import onnx
import pytest
import transformers

from fedprompt.edge_runtime.video.detectors.default import DEFAULT
from fedprompt.export import export_bundle
from fedprompt.export.detector import export_detector
from fedprompt.export.fixed_model import export_fixed_model
from fedprompt.export.presets import INTEL, PRESETS
from fedprompt.formats.bundle import GRAPH
from fedprompt.formats.openvino_ir import convert_to_onnx
from fedprompt.formats.views import IMAGES_VIEW, PROMPTS_VIEW, SIGNED_VIEW
from fedprompt.methods import METHODS
from fedprompt.methods.classifying.base import ClassifyingMethod
from fedprompt.trainer.backbones import load_backbone
from tests.manual.pages import ROOT
from tests.real.test_gpu_bindings import assert_same_calls
from tests.support.detectors import spot_detector
from tests.support.fake_gpu import tensorrt
from tests.support.shapes import CLASSES
from tests.support.tiny import tiny_backbone, tiny_bundle

pytestmark = [
    pytest.mark.real,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="needs TensorRT for RTX, for x86"),
]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """In a folder of its own, so that no other test finds it."""
    folder = tmp_path_factory.mktemp("tensorrt-rtx")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--target", folder]
    subprocess.run([*pip, "tensorrt-rtx-cu13==1.7.*"], check=True, timeout=600)
    return folder


def build(library, *graphs):
    """Its stdout has a line for each graph, and nothing of TensorRT's own."""
    return subprocess.run(
        [sys.executable, "-m", "tests.support.build_plans", *graphs],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(library)},
        capture_output=True,
        text=True,
        timeout=600,
    )


def assert_built(library, *graphs):
    done = build(library, *graphs)
    verdicts = [line.partition(":")[0] for line in done.stdout.splitlines()]
    assert verdicts == [f"built {graph}" for graph in graphs], done.stderr


def test_every_methods_fp16_graph_builds(library, clip_folder, bundle, tmp_path):
    clip = load_backbone(str(clip_folder))
    graphs = {}  # by content, as some methods have the same
    for name, method in METHODS.items():
        if not method.needs_torch:
            continue  # its graph is a user's
        half = export_bundle(
            clip if method.uses_text else tiny_backbone(depth=6 if name == "pep-fedpt" else 2),
            tmp_path / name,
            method=name,
            classes=CLASSES if isinstance(method, ClassifyingMethod) else (),
            precision="fp16",
        )
        graphs[half.manifest.files[GRAPH].sha256] = half.checked_path(GRAPH)
    assert_built(library, *graphs.values(), bundle.checked_path(GRAPH))


def test_the_views_build_in_fp16_and_the_signed_one_in_int8(library, bundle_in):
    half, int8 = bundle_in("fp16").folder, bundle_in("int8").folder
    assert_built(library, half / PROMPTS_VIEW, half / IMAGES_VIEW, int8 / SIGNED_VIEW)


def test_adapters_and_intels_reid_model_build(library, real_data, tmp_path):
    half, int8 = (
        tiny_bundle(tmp_path / name, options={"rank": 2}, precision=name).folder
        for name in ("fp16", "int8")
    )
    intel = export_fixed_model(real_data("peers") / INTEL.name, tmp_path / "i", PRESETS["intel"])
    views = half / PROMPTS_VIEW, half / IMAGES_VIEW, int8 / SIGNED_VIEW
    assert_built(library, *views, intel.checked_path(GRAPH))


def test_the_default_detector_and_fastestdet_build(library, real_data, tmp_path):
    default = convert_to_onnx(real_data("peers") / DEFAULT.name, tmp_path / "default.onnx")
    assert_built(library, default, real_data("fastestdet") / "FastestDet.onnx")


def test_an_exported_detr_and_a_detector_of_any_batch_build(library, tmp_path):
    config = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
        ),
        id2label={0: "person"},
        d_model=32,
        encoder_layers=1,
        decoder_layers=1,
        num_queries=10,
    )
    transformers.DetrForObjectDetection(config).save_pretrained(tmp_path)
    transformers.DetrImageProcessor().save_pretrained(tmp_path)
    export_detector(str(tmp_path), (128, 128), tmp_path / "detr.onnx")
    assert_built(library, tmp_path / "detr.onnx", spot_detector(tmp_path / "spot.onnx"))


def test_a_graph_that_it_cannot_parse_is_named_with_the_cause(library, tmp_path):
    model = onnx.load(spot_detector(tmp_path / "d.onnx"))
    model.graph.node[-1].op_type = "MatMulInteger"
    onnx.save(model, tmp_path / "d.onnx")
    done = build(library, tmp_path / "d.onnx")
    (line,) = done.stdout.splitlines()
    assert line.startswith("failed") and "TensorRT for RTX 1.7" in line
    assert "cannot parse" in line and "TensorRT: " in done.stderr


def test_it_has_every_call_that_we_make(library):
    assert_same_calls(library, "tensorrt_rtx", tensorrt, "__version__")

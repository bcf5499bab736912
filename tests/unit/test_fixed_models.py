"""Finished ReID models, as ONNX or OpenVINO IR, as bundles that serve and learn a neck."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from fedprompt import FedPromptError
from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.errors import is_installed
from fedprompt.data.layouts import read_dataset
from fedprompt.data.synthetic import draw_site
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.device import tuning_settings
from fedprompt.edge_runtime.inference.tasks import score
from fedprompt.edge_runtime.learning.neck_tuner import NeckTuner
from fedprompt.engines.base import MAX_BATCH
from fedprompt.export.fixed_model import export_fixed_model
from fedprompt.export.presets import PRESETS, parse_preprocessing
from fedprompt.formats.bundle import WEIGHTS, Bundle
from fedprompt.methods.neck import NeckTuning
from fedprompt.methods.own_part import with_own_part
from tests.support.fake_gpu.install import install_cuda_provider, install_tensorrt
from tests.support.fleet import aggregator
from tests.support.reid_graphs import (
    SIZE,
    TinyNet,
    assert_as_openvino,
    fixed_bundle,
    ir_model,
    onnx_model,
)
from tests.support.tiny import noise

IMAGES = noise(MAX_BATCH + 1, SIZE)
RGB = IMAGES.transpose(0, 3, 1, 2).astype(np.float32)
IMAGENET = (RGB / 255 - np.reshape([0.485, 0.456, 0.406], (3, 1, 1))) / np.reshape(
    [0.229, 0.224, 0.225], (3, 1, 1)
)
needs_openvino = pytest.mark.skipif(not is_installed("openvino"), reason="needs openvino")


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    return fixed_bundle(tmp_path_factory.mktemp("fixed"))


def assert_gives(bundle, values, engine="cpu"):
    expected = TinyNet()(torch.tensor(values.copy(), dtype=torch.float32)).detach().numpy()
    found = Embedder(bundle, engine=engine, batch_size=MAX_BATCH).features(IMAGES)
    np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("intel", RGB[:, ::-1]),
        ("FastReID ", RGB),
        ("tao", (RGB - np.reshape([123.675, 116.28, 103.53], (3, 1, 1))) * 0.01735207),
        ("channels=BGR, mean = [1, 2, 3]; std=2", (RGB[:, ::-1] - [[[1]], [[2]], [[3]]]) / 2),
    ],
    ids=["intel", "fastreid", "tao", "own"],
)
def test_the_model_gets_the_pixels_that_were_named(tmp_path, typed, values):
    path = onnx_model(tmp_path / "m.onnx")
    assert_gives(export_fixed_model(path, tmp_path / "b", parse_preprocessing(typed)), values)


@pytest.mark.parametrize(
    "engine", ["cpu", pytest.param("openvino", marks=needs_openvino), "cuda", "tensorrt"]
)
def test_it_serves_any_batch_on_every_engine(fixed, engine, monkeypatch):
    if install := {"cuda": install_cuda_provider, "tensorrt": install_tensorrt}.get(engine):
        install(monkeypatch)
    assert_gives(fixed, IMAGENET, engine)


@pytest.mark.parametrize(
    ("settings", "layout", "size"),
    [
        ({"shape": (4, 3, *SIZE), "keep_initializers_as_inputs": True}, "nchw", None),
        ({"dynamic_axes": {"images": [0, 2, 3]}, "output_names": ["features"]}, "nchw", SIZE),
        ({"net": TinyNet(channels_last=True), "shape": (1, *SIZE, 3)}, "nhwc", None),
    ],
    ids=["a batch of 4", "free axes", "channels last"],
)
def test_models_are_taken_as_people_export_them(tmp_path, settings, layout, size):
    path = onnx_model(tmp_path / "m.onnx", **settings)
    pixels = PRESETS["osnet"].model_copy(update={"layout": layout})
    assert_gives(export_fixed_model(path, tmp_path / "b", pixels, size=size), IMAGENET)


@needs_openvino
def test_an_ir_gives_what_openvino_gives(tmp_path):
    assert_as_openvino(ir_model(tmp_path / "m.xml"), tmp_path / "b", IMAGES[:5])


class CentredByItsBatch(TinyNet):
    def forward(self, images):
        return super().forward(images - 0.5 * images.mean(0))


class WithMaps(TinyNet):
    def forward(self, images):
        return self.body(images)


class WithTwoOutputs(TinyNet):
    def forward(self, images):
        return super().forward(images), images.mean()


@pytest.mark.parametrize(
    ("settings", "flags", "said"),
    [
        ({}, "", "Add --preprocessing with one of intel"),
        ({}, "--preprocessing osnt", "Did you mean 'osnet'"),
        ({}, "--preprocessing mean=1", "'channels': Field required"),
        ({}, "--preprocessing tao --size 64x32", "takes only 32x16"),
        ({}, "--preprocessing tao --precision int8", "Leave --precision out"),
        ({}, "--preprocessing tao --set neck=24", "Use a neck of 1 to 23"),
        ({"dynamic_axes": {"images": [2, 3]}}, "--preprocessing tao", "such as --size 256x128"),
        ({"net": WithMaps()}, "--preprocessing tao", "not one embedding"),
        ({"net": WithTwoOutputs()}, "--preprocessing tao", "as its only output"),
        ({"net": CentredByItsBatch()}, "--preprocessing tao", "in a batch of another size"),
        (None, "--preprocessing tao", "Cannot read m.onnx as ONNX"),
    ],
)
def test_what_cannot_be_served_rightly_is_refused(command, settings, flags, said):
    if settings is None:
        Path("m.onnx").write_text("<html>Sign in to download</html>")
    else:
        onnx_model("m.onnx", **settings)
    assert said in command(f"fedprompt export --backbone m.onnx --out new {flags}", status=1)
    assert not Path("new").exists()


def test_it_replaces_a_transformers_bundle_and_preprocessing_is_part_of_its_identity(command):
    onnx_model("m.onnx")
    fingerprints = set()
    for name in ("tao", "osnet"):
        command("fedprompt export --backbone m.onnx --preprocessing", name)
        fingerprints.add(Bundle.open("bundle").manifest.fingerprint)
    assert len(fingerprints) == 2 and not Path("bundle", WEIGHTS).exists()


def test_what_needs_a_transformer_says_so(fixed):
    with pytest.raises(FedPromptError, match="needs a vision transformer"):
        Embedder(fixed)(IMAGES[0], hidden=[np.eye(2, dtype=bool)])
    with pytest.raises(FedPromptError, match="never sent under differential privacy"):
        tuning_settings(fixed, {"privacy_noise": 1}, tunes=True)


def test_the_neck_finds_held_out_people_better(fixed, tmp_path):
    draw_site(tmp_path, people=80)
    site, model = read_dataset(tmp_path), Embedder(fixed, engine="cpu")
    first = first_prompts(fixed, "0", {})
    tuned = NeckTuner(model, site.train, NeckTuning(), name="a").tune(first, {})
    learnt = next_prompts(fixed, first, ["a"], lambda _: tuned.update)
    by_its_own_part = with_own_part(first, tuned.local_state)
    for prompts in (learnt, by_its_own_part):
        assert score(model.trying(prompts), site)["mAP"] > score(model, site)["mAP"] + 5


def test_a_device_exports_and_takes_part_in_rounds_with_no_torch(fixed, sites, mosquitto, tmp_path):
    script = f"""
import sys
sys.modules["torch"] = None
from fedprompt.cli import main
from fedprompt.edge_runtime import Device, Embedder
flags = ["--backbone", {str(fixed.folder.parent / "tiny.onnx")!r}, "--preprocessing", "osnet"]
main.app(["export", *flags], standalone_mode=False)
model = Embedder("bundle", engine="cpu")
place = dict(mqtt={mosquitto.url!r}, id="a", state="a", data={str(sites["a"])!r})
with Device(model, **place, check=False) as device:
    device.wait()
assert model.round == 2 and model.prompts.tensors["variation"].any()
"""
    with aggregator(fixed, tmp_path / "hub", mosquitto.address, rounds=2):
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=90)

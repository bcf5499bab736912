"""Tiny finished ReID models, as their makers would publish them."""

import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from fedprompt.core.files import sha256_of
from fedprompt.edge_runtime import Embedder
from fedprompt.engines.base import cache_folder
from fedprompt.engines.openvino import import_openvino
from fedprompt.engines.published import File
from fedprompt.export.fixed_model import export_fixed_model
from fedprompt.export.presets import INTEL, PRESETS

SIZE = (32, 16)
WIDTH = 24


class TinyNet(nn.Module):
    def __init__(self, *, channels_last=False):
        super().__init__()
        torch.manual_seed(0)
        self.channels_last = channels_last
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.AvgPool2d((5, 7)))
        self.head = nn.Linear(24, WIDTH)
        self.eval()

    def forward(self, images):
        images = images.permute(0, 3, 1, 2) if self.channels_last else images
        return self.head(self.body(images).reshape(images.shape[0], -1))


class LikeOsnetAndResnet(nn.Module):
    """With the layers of OSNet, of ResNet-IBN and of FastReID's head."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1), nn.ReLU6(), nn.MaxPool2d(3, 2, 1))
        self.styleless, self.normed = nn.InstanceNorm2d(4, affine=True), nn.BatchNorm2d(4)
        self.wide = nn.Sequential(nn.Conv2d(8, 32, 1), nn.LeakyReLU(), nn.AvgPool2d(2))
        self.depthwise = nn.Conv2d(32, 32, 3, padding=1, groups=32, bias=False)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(32, 32, 1), nn.Sigmoid())
        self.head = nn.Sequential(nn.Linear(32, WIDTH), nn.BatchNorm1d(WIDTH))
        self.eval()

    def forward(self, images):
        one, other = self.stem(images).split(4, 1)
        maps = self.wide(torch.cat([self.styleless(one), self.normed(other)], 1))
        maps = maps + self.depthwise(maps) * self.gate(maps)
        pooled = maps.clamp(min=1e-6).pow(3).mean((2, 3), keepdim=True).pow(1 / 3)
        return self.head(pooled.view(pooled.size(0), -1))


def onnx_model(path, net=None, shape=(1, 3, *SIZE), **settings):
    """Its input has the name that a bundle's has, as in BoxMOT's exports."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        usual = {"input_names": ["images"], "opset_version": 11, "dynamo": False}
        torch.onnx.export(net or TinyNet(), torch.zeros(shape), str(path), **usual | settings)
    return path


def fixed_bundle(folder):
    folder.mkdir(exist_ok=True)
    return export_fixed_model(onnx_model(folder / "tiny.onnx"), folder / "fixed", PRESETS["osnet"])


def ir_model(path):
    """With the layers that Intel's ReID models have, and its detectors lack."""
    openvino = import_openvino()
    ops, rng = openvino.opset6, np.random.default_rng(0)
    images = ops.parameter([1, 3, *SIZE], np.float32)
    swapped = ops.concat(ops.split(images, 1, 3).outputs()[::-1], 1)
    normed = ops.mvn(swapped, np.array([2, 3]), True, 1e-5, "inside_sqrt")
    kernels = rng.normal(0, 0.2, (16, 3, 3, 3)).astype(np.float32)
    maps = ops.relu(ops.convolution(normed, kernels, [2, 2], [0, 0], [0, 0], [1, 1]))
    rank = ops.squeeze(ops.shape_of(ops.shape_of(maps)), np.array([0]))
    pooled = ops.reduce_mean(maps, ops.range(np.int64(2), rank, np.int64(1), "i64"), True)
    gated = ops.multiply(pooled, ops.sigmoid(ops.subtract(pooled, np.float32(0.1))))
    weights = rng.normal(0, 1, (WIDTH, 16)).astype(np.float32)
    embedding = ops.matmul(ops.reshape(gated, np.array([1, -1]), True), weights, False, True)
    openvino.save_model(openvino.Model([embedding], [images]), path, compress_to_fp16=False)
    return path


def cache_a_tiny_intel_model(monkeypatch):
    """So that `intel-0277` counts as fetched, and no test asks its publisher."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    ir_model(cache_folder() / INTEL.name)
    paths = [cache_folder() / file.name for file in INTEL.files]
    files = tuple(File(path.name, path.stat().st_size, sha256_of(path)) for path in paths)
    monkeypatch.setattr("fedprompt.export.presets.INTEL", replace(INTEL, files=files))


def assert_as_openvino(path, folder, images):
    """The IR's bundle must give what OpenVINO gives of the IR itself."""
    compiled = (
        import_openvino().Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    )
    planes = images[..., ::-1].transpose(0, 3, 1, 2).astype(np.float32)
    expected = np.concatenate([compiled(one[None])[0] for one in planes])
    found = Embedder(export_fixed_model(path, folder, PRESETS["intel"]), engine="cpu")
    np.testing.assert_allclose(found.features(images), expected, atol=1e-4 * abs(expected).max())

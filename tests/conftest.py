import functools
import json
import logging
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch

from fedprompt.cli import edge, main
from fedprompt.data.synthetic import draw_site
from fedprompt.export import export_bundle
from fedprompt.methods import get_method
from fedprompt.trainer.backbones import load_backbone
from tests.support import skips
from tests.support.brokers import Mosquitto
from tests.support.programs import Programs
from tests.support.shapes import CLASSES, draw_classes
from tests.support.tiny import TINY_CLIP, save_open_clip, tiny_backbone, tiny_bundle


def pytest_configure(config):
    config.pluginmanager.register(skips)
    # A shell's background job ignores Ctrl-C, and so would every program that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    return tiny_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture(scope="session")
def other_bundle(tmp_path_factory):
    """The same shapes as `bundle`, with other weights."""
    return tiny_bundle(tmp_path_factory.mktemp("other-bundle"), name="other", seed=1)


@pytest.fixture
def bundle_copy(bundle, tmp_path):
    return shutil.copytree(bundle.folder, tmp_path / "bundle")


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    """Three folders of synthetic crops, of unequal size."""
    root = tmp_path_factory.mktemp("sites")
    for name, people in (("a", 24), ("b", 16), ("c", 12)):
        draw_site(root / name, people=people)
    return {name: root / name for name in "abc"}


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
def programs(tmp_path):
    with Programs(tmp_path) as started:
        yield started


@pytest.fixture(autouse=True)
def _logs_reach_pytest():
    """A command run in this process takes the package's logger for itself."""
    log = logging.getLogger("fedprompt")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.INFO)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """A small timm model, saved as users keep one."""
    folder = tmp_path_factory.mktemp("model")
    arguments = {"embed_dim": 32, "depth": 2, "num_heads": 2, "img_size": [64, 32]}
    torch.manual_seed(0)
    model = timm.create_model("vit_tiny_patch16_224", **arguments)
    config = {
        "architecture": "vit_tiny_patch16_224",
        "model_args": arguments,
        "pretrained_cfg": model.pretrained_cfg,
    }
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    return folder


@pytest.fixture(scope="session")
def clip_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    save_open_clip(folder, TINY_CLIP)
    return folder


@pytest.fixture(scope="session")
def class_bundle(tmp_path_factory, clip_folder):
    """Gives the bundle of a method that classifies, exported on first use."""
    clip = load_backbone(str(clip_folder))

    @functools.cache
    def of(method):
        backbone = clip if get_method(method).uses_text else tiny_backbone(depth=6)
        folder = tmp_path_factory.mktemp(method)
        return export_bundle(backbone, folder, method=method, classes=CLASSES)

    return of


@pytest.fixture(scope="session")
def class_sites(tmp_path_factory):
    """Two domains of synthetic images. Each lacks one class."""
    root = tmp_path_factory.mktemp("classes")
    draw_classes(root / "a", CLASSES[:3], each=24)
    draw_classes(root / "b", CLASSES[1:], each=12)
    return {name: root / name for name in "ab"}


@pytest.fixture
def command(bundle_copy, tmp_path, monkeypatch, capsys):
    """Runs beside ./bundle. Returns stdout after success, and stderr after the expected failure."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(line, *more, status=0):
        words = [*line.split(), *map(str, more)]
        monkeypatch.setattr(sys, "argv", words)
        with pytest.raises(SystemExit) as stopped:
            {"fedprompt": main, "edge_runtime": edge}[words[0]].main()
        output = capsys.readouterr()
        assert stopped.value.code == status, output.err
        return output.err if status else output.out

    return run


@pytest.fixture(scope="session")
def bundle_in(tmp_path_factory, bundle):
    """Gives `bundle` in any precision, exported on first use."""

    @functools.cache
    def of(precision):
        return tiny_bundle(tmp_path_factory.mktemp(precision), precision=precision)

    return lambda precision: bundle if precision == "fp32" else of(precision)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDPROMPT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def quick_retries(monkeypatch):
    """Workers try again at once."""
    monkeypatch.setattr("fedprompt.core.workers.FIRST_BACKOFF_S", 0.02)
    monkeypatch.setattr("fedprompt.core.workers.MAX_BACKOFF_S", 0.1)


@pytest.fixture(scope="session")
def real_data():
    """Finds real crops, footage and models in the folder that FEDPROMPT_DATA names."""

    def find(name):
        root = os.environ.get("FEDPROMPT_DATA")
        if not root or not (Path(root) / name).is_dir():
            pytest.skip(f"needs {name} in the folder that FEDPROMPT_DATA names")
        return (Path(root) / name).resolve()

    return find

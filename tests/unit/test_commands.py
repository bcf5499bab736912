"""Commands that need no broker, run in this process."""

import json
import shutil

import numpy as np
import pytest

from fedprompt.core import errors
from fedprompt.core.images import images_under
from fedprompt.edge_runtime import Embedder
from fedprompt.formats.bundle import GRAPH, Bundle
from tests.support.tiny import loud_prompts


@pytest.fixture
def crops(sites, tmp_path):
    return shutil.copytree(sites["c"], tmp_path / "crops")


def test_export(command, model_folder):
    options = ["--size", " 48 X 32", "--stride", 8, "--set", "Mask = None", "--set", "holistic=1"]
    result = json.loads(command("fedprompt export --json --backbone", model_folder, *options))
    bundle = Bundle.open(result["bundle"])
    assert (bundle.architecture.grid, bundle.manifest.options["mask"]) == ((5, 3), "none")
    assert result["prompt_bytes"] == 4 * (2 * 16 * 32 + 16 + 17 * 32)  # prompts, bias and neck
    assert str(model_folder.parent) not in bundle.manifest.model_dump_json()


def test_embed_keeps_the_order_of_arguments_and_sorts_folders(command, bundle, crops, tmp_path):
    prompts, files = loud_prompts(bundle), images_under(crops)
    (tmp_path / "p.safetensors").write_bytes(prompts.content)
    line = "edge_runtime embed --prompts p.safetensors --out out/v.npy --json"
    result = json.loads(command(line, files[-1], crops))
    assert result["files"] == [str(path) for path in (files[-1], *sorted(files))]
    expected = Embedder(bundle, prompts)(result["files"])
    assert np.array_equal(np.load(tmp_path / "out/v.npy"), expected)


def test_a_broken_image_never_shifts_a_row(command, crops, tmp_path):
    command("edge_runtime embed crops --out v.npy")
    whole, victim = np.load(tmp_path / "v.npy"), images_under(crops)[5]
    victim.write_bytes(b"broken")
    message = command("edge_runtime embed --out v.npy", crops, status=1)
    assert str(victim) in message.splitlines()[-1]
    assert np.array_equal(np.load(tmp_path / "v.npy"), whole)

    command("edge_runtime embed crops --out v.npy --keep-going")
    whole[5] = np.nan
    np.testing.assert_allclose(np.load(tmp_path / "v.npy"), whole, atol=1e-6)


def test_eval_scores_by_who_is_in_each_file(command, crops):
    people = sorted(crops.iterdir())
    for person in people:  # each person's crops become copies of one, so all matches are right
        first, *others = images_under(person)
        for other in others:
            shutil.copy(first, other)
    images_under(crops)[0].write_bytes(b"")
    result = json.loads(command("fedprompt eval --data crops --holdout 1 --json"))
    assert [result[key] for key in ("mAP", "rank1", "rank5", "rank10", "mINP")] == [100] * 5
    assert (result["queries"], result["broken_images"], result["round"]) == (47, 1, None)

    (people[1] / "cam1").rename(people[2] / "cam3")
    assert json.loads(command("fedprompt eval --data crops --holdout 1 --json"))["mAP"] < 99


def test_single_camera_data_is_explained_before_the_engine_loads(command, crops, bundle_copy):
    for folder in crops.glob("*/cam2"):
        shutil.rmtree(folder)
    assert "Rank-1" in command("fedprompt eval --data crops --ignore-cameras")
    (bundle_copy / GRAPH).unlink()
    assert "single camera" in command("fedprompt eval --data crops", status=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fedprompt eval --data empty", "empty holds no images"),
        ("fedprompt demo --data empty", "empty holds no images"),
        ("edge_runtime run --data empty", "empty holds no images"),
        ("edge_runtime embed empty --out v.npy", "empty holds no images"),
        ("edge_runtime embed nowhere --out v.npy", "nowhere does not exist"),
        ("edge_runtime embed crops --out photo.jpg", "not a .npy file"),
        (
            "edge_runtime embed crops --out v.npy --engine gpu",
            "Choose from: auto, tensorrt, cuda, openvino, cpu",
        ),
        ("fedprompt eval --data crops --prompts other.safetensors", "made for other at 32x16"),
        ("fedprompt eval --data crops --prompts nowhere", "Cannot read nowhere"),
        ("fedprompt eval --data crops --holdout 0", "Raise --holdout"),
        ("fedprompt eval --data crops --bundle empty", "empty has no manifest.json"),
        ("fedprompt serve --mqtt --bundle nowhere", "fedprompt export"),
        ("fedprompt serve --mqtt http://localhost", "Use mqtts://, or mqtt://"),
        ("fedprompt serve --mqtt --deadline 0", "deadline"),
        ("fedprompt export --size big", "HEIGHTxWIDTH"),
        ("fedprompt export --set mask", "KEY=VALUE"),
        ("fedprompt export --backbone nowhere.pth", "does not exist"),
        ("edge_runtime run --data crops --set learnig_rate=1", "Did you mean 'learning_rate'"),
        ("edge_runtime run --steps 5", "--data"),
    ],
)
def test_bad_input_gets_one_clear_line(command, crops, other_bundle, tmp_path, line, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "other.safetensors").write_bytes(loud_prompts(other_bundle).content)
    last = command(line, status=1).splitlines()[-1]
    assert last.startswith("Error: ")
    assert message in last


@pytest.mark.parametrize(
    "line",
    [
        "fedprompt serve --mqtt",
        "fedprompt eval --data crops",
        "edge_runtime run --data crops",
        "edge_runtime embed crops --out v.npy",
    ],
)
def test_every_command_notices_a_damaged_bundle(command, crops, bundle_copy, line):
    (bundle_copy / GRAPH).write_bytes(b"half a copy")
    assert "model.onnx is damaged" in command(line, status=1)


def test_a_missing_extra_is_named(command, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    assert "pip install '.[train]'" in command("fedprompt export", status=1)

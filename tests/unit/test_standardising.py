import json

import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.core.metrics import Embedded, match_ranks, summarise_ranks
from fedprompt.core.standardising import CameraMean
from fedprompt.core.vectors import unit
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime import CameraEmbedder, Embedder
from fedprompt.edge_runtime.inference import camera_embedder
from tests.support.tiny import loud_prompts, noise


def test_one_crop_changes_little_and_many_remove_what_they_share():
    vectors = unit(np.random.default_rng(0).normal(1, 1, (400, 32))).astype(np.float32)
    assert (CameraMean.of(vectors[:1]).standardise(vectors) * vectors).sum(1).min() > 0.99
    assert np.linalg.norm(vectors.mean(0)) > 0.6
    assert np.linalg.norm(CameraMean.of(vectors).standardise(vectors).mean(0)) < 0.05


def test_the_mean_follows_a_change_of_light():
    day, night = np.eye(2)[:, None].repeat(10, axis=1)
    mean = CameraMean.of(day)
    for vectors in [day] * 100 + [night] * 50:
        mean = mean.updated(vectors, horizon=100)
    assert mean.count < 110
    assert mean.total[1] / mean.count > 0.99


def test_the_mean_survives_a_restart_but_not_other_prompts(bundle, other_bundle, tmp_path):
    embedder, state, probe = (
        Embedder(bundle, loud_prompts(bundle)),
        tmp_path / "door",
        noise(2, seed=1),
    )
    door = CameraEmbedder(embedder, state)
    door(noise(20))
    door.save()
    expected = door(probe, learn=False)
    assert abs(expected - embedder(probe)).max() > 0.01
    np.testing.assert_array_equal(CameraEmbedder(embedder, state)(probe, learn=False), expected)
    embedder.load_prompts(None)
    found = CameraEmbedder(embedder, state)(probe, learn=False)
    np.testing.assert_allclose(found, embedder(probe), atol=1e-6)
    with pytest.raises(FedPromptError, match="another bundle"):
        CameraEmbedder(Embedder(other_bundle), state)


def test_after_a_swap_the_mean_is_rebuilt_a_few_crops_at_a_time(bundle):
    embedder, probe = Embedder(bundle), noise(2, seed=1)
    door, fresh = CameraEmbedder(embedder), CameraEmbedder(embedder)
    door(noise(12))
    embedder.load_prompts(loud_prompts(bundle))
    fresh(noise(12))
    counts = []
    for _ in range(4):
        found = door(probe, learn=False)
        counts.append(round(door._mean.count))
    assert counts == [4, 8, 12, 12]
    np.testing.assert_allclose(found, fresh(probe, learn=False), atol=2e-3)
    embedder.load_prompts(None)
    door(noise(20), learn=False)  # a gallery must not get a half-made mean
    assert round(door._mean.count) == 12


def test_calls_save_by_themselves_and_go_on_when_that_fails(bundle, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(camera_embedder, "_SAVE_EVERY_S", 0)
    embedder, state = Embedder(bundle), tmp_path / "door"
    door = CameraEmbedder(embedder, state)
    door(noise(3))
    assert CameraEmbedder(embedder, state)._mean.count == 3
    state.unlink()
    state.mkdir()
    assert door(noise(1)).shape == (1, 32)
    assert "Cannot write" in caplog.text


def test_eval_standardises_as_embed_does_for_each_camera(command, sites, tmp_path):
    crops, vectors = read_dataset(sites["a"]).test, {}
    for name in ("cam1", "cam2"):
        own = [crop for crop in crops if crop.camera == name]
        command(f"edge_runtime embed --camera-mean {name} --out v.npy", *(c.path for c in own))
        vectors |= zip(own, np.load("v.npy"), strict=True)
        assert (tmp_path / name).exists()
    every = Embedded(
        vectors=np.stack([vectors[crop] for crop in crops]),
        people=np.array([crop.person for crop in crops]),
        cameras=np.array([crop.camera for crop in crops]),
    )
    plain, standardised = (
        json.loads(command(f"fedprompt eval --json {flag} --data", sites["a"]))["mAP"]
        for flag in ("", "--standardise")
    )
    assert standardised == pytest.approx(summarise_ranks(match_ranks(every, every))["mAP"])
    assert abs(standardised - plain) > 0.5
    line = "fedprompt eval --standardise --ignore-cameras --data"
    assert "needs crops of people with their cameras" in command(line, sites["a"], status=1)


def test_embed_never_overwrites_another_file_with_a_mean(command, sites, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    line = "edge_runtime embed --camera-mean notes.txt --out v.npy"
    assert "Name another file" in command(line, sites["c"], status=1)
    assert (tmp_path / "notes.txt").read_text() == "mine"

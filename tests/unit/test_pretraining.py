import json
from pathlib import Path

import numpy as np
import pytest
import torch

from fedprompt import FedPromptError
from fedprompt.core.files import reserved
from fedprompt.core.images import to_pixels
from fedprompt.data.layouts import read_dataset
from fedprompt.formats.bundle import FIRST_PROMPTS
from fedprompt.trainer.backbones import load_backbone
from fedprompt.trainer.pretraining import Pretraining, pretrain, progress_path
from tests.support.faults import interrupt_at_step
from tests.support.tiny import tiny_backbone


def untrained():
    """Without a class token, so that one tensor is empty and never gets a gradient."""
    return tiny_backbone(prefix_tokens=0, pooling="mean_then_norm")


@pytest.fixture
def train(sites):
    crops, backbone = [read_dataset(sites[name]).train for name in "ab"], untrained()

    def run(out, **settings):
        recipe = Pretraining(**{"steps": 6, "people_per_batch": 4, "loss": "ce_triplet"} | settings)
        pretrain(backbone, crops, out, recipe)
        return load_backbone(str(out)).digest()

    return run


@pytest.fixture
def interrupt(train):
    return lambda out: interrupt_at_step(4, lambda: train(out))


def test_its_output_goes_into_export_and_scores_better_on_other_people(
    command, model_folder, sites
):
    def mean_map(backbone):
        command("fedprompt export --backbone", backbone)
        return json.loads(command("fedprompt eval --json --data", sites["a"]))["mAP"]

    line = "fedprompt pretrain --steps 60 --set learning_rate=1e-3 --backbone"
    command(line, model_folder, "--data", sites["a"])
    assert mean_map("pretrained.safetensors") > mean_map(model_folder) + 5
    with reserved(Path("pretrained.safetensors")):
        assert "Another process" in command(line, model_folder, "--data", sites["a"], status=1)
    assert "exists already" in command(line, model_folder, "--data", sites["a"], status=1)


def test_a_resumed_run_ends_on_the_same_weights(train, interrupt, tmp_path, caplog):
    out = tmp_path / "resumed.safetensors"
    interrupt(out)
    assert not out.exists()
    assert train(out) == train(tmp_path / "whole.safetensors") != untrained().digest()
    assert "Going on after step 3" in caplog.text
    assert not progress_path(out).exists()


def test_progress_with_other_settings_is_kept_and_named(train, interrupt, tmp_path):
    interrupt(out := tmp_path / "out.safetensors")
    kept = progress_path(out).read_bytes()
    with pytest.raises(FedPromptError, match=r"progress holds 3 steps with another.*Delete"):
        train(out, learning_rate=0.01)
    assert progress_path(out).read_bytes() == kept
    train(out, precision="bf16")  # which says only how to use the machine


def test_low_memory_trains_the_same_weights(train, tmp_path):
    for lean in (False, True):
        train(tmp_path / f"{lean}.safetensors", precision="fp32", low_memory=lean)
    name = "blocks.1.mlp_in.weight"
    start = untrained().weights[name]
    usual, lean = (
        load_backbone(str(tmp_path / f"{lean}.safetensors")).weights[name] - start
        for lean in (False, True)
    )
    assert (lean - usual).norm() < 0.01 * usual.norm()


def test_a_prompt_file_is_not_taken_for_a_backbone(bundle):
    with pytest.raises(FedPromptError, match="`fedprompt pretrain` wrote"):
        load_backbone(str(bundle.folder / FIRST_PROMPTS))


def trained(backbone, sites, out, **settings):
    crops = read_dataset(sites["a"]).train
    recipe = Pretraining(**{"people_per_batch": 4, "precision": "fp32"} | settings)
    pretrain(backbone, [crops], out, recipe)
    return load_backbone(str(out)), crops


@pytest.mark.parametrize(("share", "first_to_learn"), [(0, 0), (0.33, 1), (0.6, 2)])
def test_only_the_blocks_after_the_frozen_share_learn(sites, tmp_path, share, first_to_learn):
    before = tiny_backbone()
    after, _ = trained(before, sites, tmp_path / "out.safetensors", steps=2, frozen_share=share)
    changed = {name for name, old in before.weights.items() if not old.equal(after.weights[name])}
    blocks = {int(name.split(".")[1]) for name in changed if name.startswith("blocks.")}
    assert blocks == set(range(first_to_learn, 3))
    assert ("patches.weight" in changed) == (share == 0)


def test_a_small_layer_takes_small_steps(sites, tmp_path):
    before, names = tiny_backbone(), ["blocks.1.mlp_out.weight", "blocks.2.mlp_out.weight"]
    before.weights[names[0]] /= 20
    after, _ = trained(before, sites, tmp_path / "out.safetensors", steps=1)
    small, usual = ((after.weights[n] - before.weights[n]).abs().median() for n in names)
    assert usual / small == pytest.approx(20, rel=0.1)


@pytest.mark.parametrize("projection", [None, 24])
def test_the_saved_model_gives_features_as_standardised_as_the_loss_saw(
    sites, tmp_path, projection
):
    settings = {"steps": 40, "learning_rate": 1e-7, "erase_probability": 0}
    out = tmp_path / "out.safetensors"
    after, crops = trained(tiny_backbone(projection=projection), sites, out, **settings)
    pixels = np.stack([to_pixels(crop.open(), after.architecture) for crop in crops])
    features = after.build()(torch.tensor(pixels))
    assert features.mean(0).abs().max() < 0.5
    assert features.std(0).numpy() == pytest.approx(1, abs=0.3)


def test_a_run_with_the_memory_of_people_resumes_to_the_same_weights(train, tmp_path):
    out, whole = tmp_path / "resumed.safetensors", tmp_path / "whole.safetensors"
    interrupt_at_step(9, lambda: train(out, loss="contrastive", steps=12))
    assert train(out, loss="contrastive", steps=12) == train(whole, loss="contrastive", steps=12)

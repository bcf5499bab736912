import json
from pathlib import Path

import pytest

from fedprompt import FedPromptError
from fedprompt.core.bundle import FIRST_PROMPTS
from fedprompt.core.files import reserved
from fedprompt.data.layouts import read_dataset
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
    start = untrained().weights["patches.weight"]
    usual, lean = (
        load_backbone(str(tmp_path / f"{lean}.safetensors")).weights["patches.weight"] - start
        for lean in (False, True)
    )
    assert (lean - usual).norm() < 0.01 * usual.norm()


def test_a_prompt_file_is_not_taken_for_a_backbone(bundle):
    with pytest.raises(FedPromptError, match="`fedprompt pretrain` wrote"):
        load_backbone(str(bundle.folder / FIRST_PROMPTS))

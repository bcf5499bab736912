import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from fedprompt.core.images import images_under
from fedprompt.core.vectors import unit
from fedprompt.export import export_bundle
from fedprompt.methods import method_of, options_of
from fedprompt.model.towers import Towers
from fedprompt.trainer.backbones import load_backbone
from fedprompt.trainer.explaining import attention_maps, insertion_auc, rise
from tests.support.tiny import loud_prompts, noise


def maps_of(bundle, prompts):
    options = options_of(bundle, prompts)
    inputs = method_of(bundle).engine_inputs(bundle.spec, options, prompts and prompts.tensors, {})
    return attention_maps(
        Towers.load(bundle), options, inputs, noise(1, bundle.architecture.size)[0]
    )


def test_a_band_is_read_by_its_own_rows_of_patches_alone(bundle):
    groups = maps_of(bundle, loud_prompts(bundle)).groups
    rows = {name: np.flatnonzero(share.all(1)).tolist() for name, share in groups.items()}
    assert rows == {"upper": [0, 1], "mid": [1, 2], "lower": [2, 3], "holistic": [0, 1, 2, 3]}
    assert not maps_of(bundle, loud_prompts(bundle, mask="official")).groups["upper"].any()


def test_without_prompts_the_class_token_reads_as_in_timm(model_folder, tmp_path):
    bundle, seen = export_bundle(load_backbone(str(model_folder)), tmp_path), []
    library = timm.create_model(f"local-dir:{model_folder}", pretrained=True).eval()
    last = library.blocks[-1].attn
    last.fused_attn = False
    last.attn_drop.register_forward_hook(lambda module, inputs, output: seen.append(output))
    with torch.no_grad():
        library(Towers.load(bundle).image.normalise(torch.tensor(noise(1, (64, 32)))))
    maps = maps_of(bundle, None)
    np.testing.assert_allclose(maps.class_token, seen[0][0, :, 0, 1:].mean(0).view(4, 2), rtol=1e-5)
    assert not any(share.any() for share in maps.groups.values())


def test_rise_finds_the_part_that_counts_and_insertion_rewards_that():
    pixels = noise(1, (64, 32))[0]

    def embed_a_corner(images):
        return unit(np.array([image[:16, :16].ravel() - 128.0 for image in images]))

    saliency = rise(embed_a_corner, pixels, 400, np.random.default_rng(0))
    assert saliency[:16, :16].mean() > np.percentile(saliency[24:], 99)
    good, bad = (insertion_auc(embed_a_corner, pixels, s) for s in (saliency, -saliency))
    assert good > 0.9 > 0.4 > bad


def test_insertion_auc_is_the_area_under_the_scores():
    def rising(images):
        scores = np.linspace(1, 0, len(list(images)))[::-1]  # the intact image alone gets 1
        return np.stack([scores, np.sqrt(1 - scores**2)], axis=1)

    assert insertion_auc(rising, noise(1)[0], np.zeros((32, 16))) == pytest.approx(0.5)


def test_the_command_draws_and_scores(command, sites, tmp_path):
    files = images_under(sites["c"])[:2]
    line = "fedprompt explain --masks 20 --json --prompts bundle/first-prompts.safetensors"
    result = json.loads(command(line, *files))
    assert [image["file"] for image in result["images"]] == list(map(str, files))
    assert result["insertion_auc"]["rise"] == pytest.approx(
        np.mean([image["rise"] for image in result["images"]])
    )
    with Image.open(tmp_path / "explanation.png") as picture:
        assert picture.width > picture.height
    assert "RISE" not in command("fedprompt explain --masks 0", files[0])
    assert "not one of the images" in command("fedprompt explain --out", *2 * files[:1], status=1)

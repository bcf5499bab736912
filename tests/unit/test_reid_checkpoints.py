"""Checkpoints laid out as TransReID, CLIP-ReID and FastReID save them, from timm and open_clip."""

import numpy as np
import pytest
import torch
from open_clip.transformer import QuickGELU
from open_clip.transformer import VisionTransformer as ClipTower
from torch import nn

from fedprompt import FedPromptError
from fedprompt.export import export_bundle
from fedprompt.trainer.backbones import load_backbone
from tests.support.parity import assert_same_output
from tests.support.tiny import reid_trunk, shaken

HALF = (0.5, 0.5, 0.5)


def named(prefix, module):
    return {key: value.clone() for key, value in module.state_dict(prefix=prefix).items()}


@pytest.fixture
def imported(tmp_path):
    def load(content, **options):
        head = {} if "model" in content else {"classifier.weight": torch.zeros(9, 128)}
        torch.save(content | head, tmp_path / "model.pth")
        return load_backbone(str(tmp_path / "model.pth"), **options)

    return load


@pytest.mark.parametrize(("size", "stride"), [((256, 256), 16), ((256, 128), 12), ((384, 128), 12)])
def test_transreid_keeps_its_size_and_stride_and_skips_its_neck(imported, tmp_path, size, stride):
    model = reid_trunk(size, stride)
    others = named("bottleneck.", nn.BatchNorm1d(128)) | named("base.fc.", nn.Linear(128, 9))
    backbone = imported(named("module.base.", model) | others)
    assert_same_output(backbone.build(), model, HALF, HALF)
    shape = export_bundle(backbone, tmp_path / "bundle").architecture
    assert (shape.size, shape.stride, shape.interpolation) == (size, stride, "bilinear")


def test_transreid_keeps_its_global_branch_and_its_mean_camera(imported, caplog):
    model, cameras = reid_trunk(), torch.randn(6, 1, 128)
    weights = named("base.", model) | {"base.sie_embed": cameras}
    weights |= named("b1.0.", model.blocks[-1]) | named("b1.1.", model.norm)
    weights |= named("b2.0.", model.blocks[0]) | named("classifier_4.", nn.Linear(128, 9))
    weights |= {
        k: 0 * v for k, v in weights.items() if k.startswith(("base.blocks.1", "base.norm"))
    }
    backbone = imported(weights)
    model.pos_embed.data += 3 * cameras.mean(0)
    assert_same_output(backbone.build(), model, HALF, HALF)
    assert "local branches" in caplog.text
    assert "6 camera embeddings" in caplog.text


def test_the_model_with_8_blocks_has_its_own_heads_and_scale(imported):
    model = reid_trunk(depth=8, num_heads=8, mlp_ratio=3, qkv_bias=False)
    for block in model.blocks:
        block.attn.fused_attn, block.attn.scale = False, 768**-0.5
    assert_same_output(imported(named("base.", model)).build(), model, HALF, HALF)


@pytest.mark.parametrize(("narrows", "norms"), [(False, True), (True, True), (True, False)])
def test_fastreid_gives_its_feature_after_the_neck(imported, narrows, norms):
    model, norm = reid_trunk(), nn.BatchNorm2d(40 if narrows else 128)
    norm.running_mean, norm.running_var = (
        torch.randn_like(norm.bias),
        torch.rand_like(norm.bias) + 1,
    )
    neck = shaken(nn.Sequential(*narrows * [nn.Conv2d(128, 40, 1, bias=False)], *norms * [norm]))
    weights = named("backbone.", model) | named("heads.bottleneck.", neck)
    saved = {"model": weights | {"heads.weight": torch.zeros(9, 40)}, "metric": np.float64(91.2)}
    backbone = imported(saved)
    assert_same_output(
        backbone.build(), lambda x: neck(model(x)[..., None, None]).flatten(1), HALF, HALF
    )


def test_clip_reid_gives_the_class_token_beside_its_projection(imported):
    tower = ClipTower((256, 128), 16, 128, 2, 2, 4, output_dim=24, act_layer=QuickGELU)
    tower, cameras = shaken(tower), torch.randn(3, 128)
    others = {"cv_embed": cameras, "prompt_learner.cls_ctx": torch.zeros(9, 4, 8)}
    backbone = imported(named("image_encoder.", tower) | others)
    tower.class_embedding.data += cameras.mean(0)
    projection, tower.proj = tower.proj, None
    assert_same_output(
        backbone.build(), lambda x: torch.cat([tower(x), tower(x) @ projection], 1), HALF, HALF
    )


def test_an_unusual_size_is_asked_for_and_unknown_tensors_are_named(imported):
    weights = named("base.", reid_trunk((96, 48)))
    with pytest.raises(FedPromptError, match=r"18 patches.*--size"):
        imported(weights)
    assert imported(weights, size=(96, 48)).architecture.size == (96, 48)
    for extra in ("base.prompt_embeddings", "decoder.weight"):
        with pytest.raises(FedPromptError, match=extra.removeprefix("base.")):
            imported(weights | {extra: torch.zeros(1)}, size=(96, 48))


def test_a_size_with_as_many_patches_resizes_the_grid(imported):
    backbone = imported(named("base.", reid_trunk((384, 128))), size=(256, 192))
    assert backbone.architecture.grid == (24, 8)


def test_other_models_are_not_taken_for_fastreid(imported, tmp_path):
    weights = named("backbone.", reid_trunk())
    with pytest.raises(FedPromptError, match="--architecture"):
        imported({"model": weights})
    with pytest.raises(FedPromptError, match=r"extra tensors: 0\.bias"):
        imported({"model": weights | named("heads.bottleneck.0.", nn.GroupNorm(4, 128))})
    (tmp_path / "page.pth").write_text("<html>Quota exceeded</html>")
    with pytest.raises(FedPromptError, match="failed download"):
        load_backbone(str(tmp_path / "page.pth"))

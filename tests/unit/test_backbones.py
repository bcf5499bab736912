"""Imported backbones against the libraries that they come from, with random weights."""

import json
import os

import open_clip
import pytest
import safetensors.torch
import timm
import torch
import transformers

from fedprompt import FedPromptError
from fedprompt.trainer.backbones import load_backbone
from fedprompt.trainer.backbones.from_open_clip import convert_open_clip
from fedprompt.trainer.backbones.from_timm import convert_timm
from tests.support.parity import assert_same_as_open_clip, assert_same_as_timm, assert_same_output
from tests.support.tiny import save_open_clip, shaken

SMALL_TIMM = {"embed_dim": 32, "depth": 2, "num_heads": 2}
SMALL_HF = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}
SMALL_CLIP = {
    "embed_dim": 24,
    "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 2},
    "text_cfg": {"context_length": 4, "vocab_size": 8, "width": 8, "heads": 1, "layers": 1},
}


def small_timm(name="vit_tiny_patch16_224", **changes):
    return shaken(
        timm.create_model(name, num_classes=0, **({"img_size": 64} | SMALL_TIMM | changes))
    )


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("vit_base_patch16_224", {}),
        ("deit_small_patch16_224", {}),
        ("deit3_small_patch16_224", {}),
        ("vit_small_patch14_dinov2", {"img_size": 56}),
        ("vit_small_patch14_reg4_dinov2", {"img_size": 56}),
        ("vit_base_patch16_clip_224", {}),
        ("vit_base_patch16_clip_quickgelu_224", {}),
        ("vit_base_patch16_224_miil", {}),
        ("vit_medium_patch16_gap_256", {}),
        ("vit_base_patch16_224", {"global_pool": "avg"}),
    ],
)
def test_timm_families_match_timm(name, changes):
    model = small_timm(name, **changes)
    assert_same_as_timm(convert_timm(name, model).build(), model)


def test_another_size_matches_timm():
    model = small_timm()
    ours = convert_timm("vit", model).build((96, 32))
    model.set_input_size((96, 32))
    assert_same_as_timm(ours, model)


def test_overlapping_patches_match_timm():
    model = small_timm()
    ours = convert_timm("vit", model).build((256, 128), stride=12)
    assert ours.architecture.grid == (21, 10)
    model.set_input_size((21 * 16, 10 * 16))  # gives timm's positions the same grid
    model.patch_embed.img_size, model.patch_embed.proj.stride = (256, 128), (12, 12)
    assert_same_as_timm(ours, model)


def test_a_timm_name_asks_timm_for_its_published_weights(monkeypatch):
    model, create = small_timm(), timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained: model if pretrained else create(name)
    )
    assert_same_as_timm(load_backbone("vit_tiny_patch16_224.augreg_in21k").build(), model)


def test_a_timm_folder_with_half_precision_weights(tmp_path):
    model = small_timm().half().float()
    config = {
        "architecture": "vit_tiny_patch16_224",
        "model_args": {"img_size": 64, **SMALL_TIMM},
        "pretrained_cfg": model.pretrained_cfg,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    halved = {name: tensor.half() for name, tensor in model.state_dict().items()}
    safetensors.torch.save_file(halved, tmp_path / "model.safetensors")
    for source in (tmp_path, tmp_path / "model.safetensors"):
        assert_same_as_timm(load_backbone(str(source)).build(), model)


def test_a_training_checkpoint_needs_its_architecture_and_size(tmp_path):
    name, path = "test_vit", tmp_path / "epoch-9.pth"
    model = shaken(timm.create_model(name, num_classes=7, img_size=(96, 32)))
    weights = {f"module.{key}": value for key, value in model.state_dict().items()}
    torch.save({"state_dict": weights, "epoch": 9}, path)
    with pytest.raises(FedPromptError, match="--architecture"):
        load_backbone(str(path))
    with pytest.raises(FedPromptError, match="--size"):
        load_backbone(str(path), architecture=name)
    with pytest.raises(FedPromptError, match="does not fit vit_tiny"):
        load_backbone(str(path), architecture="vit_tiny_patch16_224", size=(96, 32))
    model.reset_classifier(0)
    assert_same_as_timm(load_backbone(str(path), architecture=name, size=(96, 32)).build(), model)


@pytest.mark.parametrize(
    ("model_changes", "vision_changes"),
    [
        ({}, {}),
        ({"quick_gelu": True}, {}),
        ({}, {"ls_init_value": 0.5}),
        ({}, {"pool_type": "avg"}),
        ({}, {"pool_type": "avg", "final_ln_after_pool": True, "no_ln_pre": True}),
    ],
)
def test_open_clip_folders_match_open_clip(tmp_path, model_changes, vision_changes):
    vision = SMALL_CLIP["vision_cfg"] | vision_changes
    model = save_open_clip(tmp_path, SMALL_CLIP | model_changes | {"vision_cfg": vision})
    assert_same_as_open_clip(load_backbone(str(tmp_path)).build(), model)


def test_another_size_matches_open_clip(tmp_path):
    save_open_clip(tmp_path, SMALL_CLIP)
    resized = open_clip.create_model(f"local-dir:{tmp_path}", force_image_size=(48, 24)).eval()
    assert_same_as_open_clip(load_backbone(str(tmp_path)).build((48, 24)), resized)


def test_an_open_clip_name_brings_the_activation_of_its_weights(tmp_path, monkeypatch):
    """OpenAI's weights need QuickGELU, although the model name ViT-B-32 does not say so."""
    model = save_open_clip(tmp_path, SMALL_CLIP | {"quick_gelu": True})
    weights = str(tmp_path / "open_clip_model.safetensors")
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "ViT-B-32", SMALL_CLIP)
    monkeypatch.setattr(open_clip.factory, "download_pretrained", lambda *_, **__: weights)
    assert_same_as_open_clip(load_backbone("ViT-B-32:openai").build(), model)
    assert_same_as_open_clip(load_backbone(weights, architecture="ViT-B-32:openai").build(), model)


@pytest.mark.parametrize(
    ("model_class", "config_class", "feature"),
    [
        ("ViTModel", "ViTConfig", lambda model, x: model(x).last_hidden_state[:, 0]),
        ("ViTForImageClassification", "ViTConfig", lambda model, x: model.vit(x)[0][:, 0]),
        ("Dinov2Model", "Dinov2Config", lambda model, x: model(x).pooler_output),
        ("Dinov2WithRegistersModel", "Dinov2WithRegistersConfig", lambda model, x: model(x)[1]),
        ("CLIPVisionModelWithProjection", "CLIPVisionConfig", lambda model, x: model(x)[0]),
    ],
)
def test_transformers_folders_match_transformers(tmp_path, model_class, config_class, feature):
    config = getattr(transformers, config_class)(**SMALL_HF)
    model = shaken(getattr(transformers, model_class)(config))
    model.save_pretrained(tmp_path)
    mean, std = (0.1, 0.2, 0.3), (0.4, 0.5, 0.6)
    statistics = json.dumps({"image_mean": mean, "image_std": std})
    (tmp_path / "preprocessor_config.json").write_text(statistics)
    backbone = load_backbone(str(tmp_path))
    assert_same_output(backbone.build(), lambda x: feature(model, x), mean, std)
    if "Dinov2" in model_class:  # these resize their positions to any input
        assert_same_output(backbone.build((48, 16)), lambda x: feature(model, x), mean, std)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("resnet18", "ResNet"),
        ("swin_tiny_patch4_window7_224", "SwinTransformer"),
        ("deit_tiny_distilled_patch16_224", "Distilled"),
        ("eva02_tiny_patch14_224", "Eva"),
        ("vit_giant_patch14_dinov2", "GluMlp"),
        ("vit_base_patch16_siglip_224", "'map' pooling"),
        ("vit_tiny_r_s16_p8_224", "HybridEmbed"),
        ("RN50:openai", "ResNet"),
        ("convnext_base:laion400m_s13b_b51k", "convnext"),
    ],
)
def test_other_architectures_are_refused_by_name(name, reason):
    with pytest.raises(FedPromptError, match=f"{name} is not a plain ViT.*{reason}"):
        load_backbone(name)


def test_a_vit_with_an_extra_part_is_refused(tmp_path):
    with pytest.raises(FedPromptError, match=r"extra tensors: blocks\.0\.attn\.k_norm"):
        convert_timm("vit", small_timm(qk_norm=True))
    vision = SMALL_CLIP["vision_cfg"] | {"attentional_pool": True, "attn_pooler_heads": 2}
    with pytest.raises(FedPromptError, match="attention pooling"):
        convert_open_clip(
            "clip", save_open_clip(tmp_path, SMALL_CLIP | {"vision_cfg": vision}).visual
        )


def test_a_difference_that_no_tensor_shows_is_refused():
    model = small_timm()
    model.blocks[1].mlp.act = torch.nn.ReLU()
    with pytest.raises(FedPromptError, match="off the library's"):
        convert_timm("vit", model)


@pytest.mark.parametrize(
    ("config", "reason"),
    [({"model_type": "swin"}, "'swin'"), ({"model_type": "dinov2", "use_swiglu_ffn": 1}, "SwiGLU")],
)
def test_other_transformers_models_are_refused(tmp_path, config, reason):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(FedPromptError, match=reason):
        load_backbone(str(tmp_path))


def test_a_misspelt_name_is_answered_with_the_nearest():
    with pytest.raises(FedPromptError, match="Did you mean 'vit_base_patch16_224'"):
        load_backbone("vit_base_pach16_224")


def test_code_in_a_checkpoint_is_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": MakesAFolder()}, tmp_path / "model.pth")
    with pytest.raises(FedPromptError, match="could run code"):
        load_backbone(str(tmp_path / "model.pth"), architecture="test_vit")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["cut.safetensors", "cut.pth"])
def test_a_truncated_checkpoint_is_named(tmp_path, name):
    save = safetensors.torch.save_file if name.endswith("safetensors") else torch.save
    save(small_timm().state_dict(), tmp_path / name)
    os.truncate(tmp_path / name, 2000)
    with pytest.raises(FedPromptError, match=f"{name} is not a readable checkpoint"):
        load_backbone(str(tmp_path / name), architecture="test_vit")

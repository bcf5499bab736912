"""Importing model folders in the transformers format, without that library."""

import math
from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from fedprompt.core.architecture import Activation, Architecture
from fedprompt.trainer.backbones.source import Backbone, Renamer, Weights, refuse

_BILINEAR, _BICUBIC = 2, 3  # Pillow's numbers, as preprocessor_config.json stores them
_ACTIVATIONS: dict[str, Activation] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "quick_gelu": "quick_gelu",
}

# A saved config may leave out whatever equals the library's default.
_VIT: dict[str, Any] = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
    "image_mean": (0.5, 0.5, 0.5),
    "image_std": (0.5, 0.5, 0.5),
    "resample": _BILINEAR,
}
_DINOV2 = _VIT | {
    "layer_norm_eps": 1e-6,
    "image_mean": IMAGENET_DEFAULT_MEAN,
    "image_std": IMAGENET_DEFAULT_STD,
    "resample": _BICUBIC,
}
_CLIP = _VIT | {
    "hidden_act": "quick_gelu",
    "layer_norm_eps": 1e-5,
    "image_mean": OPENAI_CLIP_MEAN,
    "image_std": OPENAI_CLIP_STD,
    "resample": _BICUBIC,
}
_DEFAULTS = {
    "vit": _VIT,
    "dinov2": _DINOV2,
    "dinov2_with_registers": _DINOV2,
    "clip": _CLIP,
    "clip_vision_model": _CLIP,
}


def require_plain(name: str, config: dict[str, Any]) -> None:
    """Refuse from the config alone, before any weights are fetched."""
    if config["model_type"] not in _DEFAULTS:
        refuse(name, f"its model_type is {config['model_type']!r}")
    if config.get("use_swiglu_ffn"):
        refuse(name, "it uses a SwiGLU MLP")


def convert_transformers(
    name: str, config: dict[str, Any], preprocessor: dict[str, Any], weights: Weights
) -> Backbone:
    """Convert a model whose feature is the normed class token, projected if it is CLIP's."""
    family = config["model_type"]
    settings = _DEFAULTS[family] | config.get("vision_config", config)
    settings |= {
        k: preprocessor[k] for k in ("image_mean", "image_std", "resample") if preprocessor.get(k)
    }
    if preprocessor.get("do_normalize") is False:
        settings |= {"image_mean": (0, 0, 0), "image_std": (1, 1, 1)}
    if settings["hidden_act"] not in _ACTIVATIONS:
        refuse(name, f"its activation is {settings['hidden_act']!r}")

    # A model with a head keeps its body under one of these names.
    body = {
        k.removeprefix(f"{family}.").removeprefix("vision_model."): v for k, v in weights.items()
    }
    renamer = Renamer(name, body)
    rename = _rename_clip if family.startswith("clip") else _rename_vit
    prefix, positions = rename(renamer, settings["num_hidden_layers"])

    ours, size = renamer.weights, settings["image_size"]
    patch = ours["patches.weight"].shape[-1]
    architecture = Architecture(
        width=settings["hidden_size"],
        depth=settings["num_hidden_layers"],
        heads=settings["num_attention_heads"],
        mlp_width=len(ours["blocks.0.mlp_in.weight"]),
        patch=patch,
        stride=patch,
        size=(size, size) if isinstance(size, int) else size,
        prefix_tokens=len(prefix),
        norm_eps=settings["layer_norm_eps"],
        activation=_ACTIVATIONS[settings["hidden_act"]],
        input_norm="input_norm.weight" in ours,
        projection=len(ours["projection.weight"]) if "projection.weight" in ours else None,
        mean=settings["image_mean"],
        std=settings["image_std"],
        interpolation="bilinear" if settings["resample"] == _BILINEAR else "bicubic",
    )
    renamer.tokens(prefix, positions, math.prod(architecture.grid))
    return renamer.finish(architecture, antialias_positions=family == "dinov2_with_registers")


def _rename_vit(renamer: Renamer, depth: int) -> tuple[torch.Tensor, torch.Tensor]:
    """ViT and DINOv2. Returns the prefix tokens and the positions."""
    renamer.drop("pooler.", "classifier.", "embeddings.mask_token")
    renamer.layer("patches", "embeddings.patch_embeddings.projection")
    is_dinov2 = renamer.has("encoder.layer.0.norm1.weight")
    norm1, norm2, mlp_in, mlp_out = (
        ("norm1", "norm2", "mlp.fc1", "mlp.fc2")
        if is_dinov2
        else ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense")
    )
    for index in range(depth):
        ours, theirs = f"blocks.{index}", f"encoder.layer.{index}"
        renamer.layer(f"{ours}.attention_norm", f"{theirs}.{norm1}")
        for part in ("query", "key", "value"):
            renamer.layer(f"{ours}.attention.{part}", f"{theirs}.attention.attention.{part}")
        scales = [f"{theirs}.layer_scale{number}.lambda1" for number in (1, 2)]
        renamer.layer(f"{ours}.attention.out", f"{theirs}.attention.output.dense", scales[0])
        renamer.layer(f"{ours}.mlp_norm", f"{theirs}.{norm2}")
        renamer.layer(f"{ours}.mlp_in", f"{theirs}.{mlp_in}")
        renamer.layer(f"{ours}.mlp_out", f"{theirs}.{mlp_out}", scales[1])
    renamer.layer("norm", "layernorm")
    prefix = renamer.take("embeddings.cls_token")[0]
    if renamer.has("embeddings.register_tokens"):
        prefix = torch.cat([prefix, renamer.take("embeddings.register_tokens")[0]])
    return prefix, renamer.take("embeddings.position_embeddings")[0]


def _rename_clip(renamer: Renamer, depth: int) -> tuple[torch.Tensor, torch.Tensor]:
    renamer.drop("text_model.", "text_projection.", "logit_scale", "embeddings.position_ids")
    renamer.layer("patches", "embeddings.patch_embedding")
    renamer.layer("input_norm", "pre_layrnorm")  # the library's own spelling
    layers = {
        "attention_norm": "layer_norm1",
        "attention.query": "self_attn.q_proj",
        "attention.key": "self_attn.k_proj",
        "attention.value": "self_attn.v_proj",
        "attention.out": "self_attn.out_proj",
        "mlp_norm": "layer_norm2",
        "mlp_in": "mlp.fc1",
        "mlp_out": "mlp.fc2",
    }
    for index in range(depth):
        for ours, theirs in layers.items():
            renamer.layer(f"blocks.{index}.{ours}", f"encoder.layers.{index}.{theirs}")
    renamer.layer("norm", "post_layernorm")
    if renamer.has("visual_projection.weight"):
        renamer.layer("projection", "visual_projection")
    prefix = renamer.take("embeddings.class_embedding")[None]
    return prefix, renamer.take("embeddings.position_embedding.weight")

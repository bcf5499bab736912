"""Importing open_clip's models."""

import math
from dataclasses import replace
from typing import Any

import open_clip
from open_clip.transformer import ResidualAttentionBlock, VisionTransformer
from torch import nn

from fedprompt.core.architecture import Architecture, Pooling
from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import suggest
from fedprompt.trainer.backbones.open_clip_text import convert_text, rename_blocks
from fedprompt.trainer.backbones.source import (
    Backbone,
    Renamer,
    Weights,
    check_against_library,
    identify_activation,
    load_error,
    load_exactly,
    nearest_interpolation,
    refuse,
)


def is_open_clip_name(spec: str) -> bool:
    return spec.partition(":")[0] in open_clip.list_models()


def load_open_clip(name: str, spec: str, weights: Weights | None) -> Backbone:
    """Load `MODEL[:TAG]` or `local-dir:FOLDER`, with its published weights unless given others."""
    options: dict[str, Any] = {}
    if is_open_clip_name(spec):
        spec, _, tag = spec.partition(":")
        options = _named_model_options(name, spec, tag, download=weights is None)
    try:
        model = open_clip.create_model(
            spec, load_weights=weights is None, pretrained_text=False, **options
        )
    except Exception as error:
        raise load_error(name, error) from error
    if weights is not None:
        tower = {
            k.removeprefix("visual."): v for k, v in weights.items() if k.startswith("visual.")
        }
        load_exactly(name, spec, model.visual, tower or weights)
    backbone = convert_open_clip(name, model.visual)
    return replace(backbone, load_text=lambda: convert_text(name, spec, model, weights))


def convert_open_clip(name: str, tower: VisionTransformer) -> Backbone:
    """Convert an image tower whose feature is what `encode_image` returns."""
    architecture = _describe(name, tower.eval())
    renamer = Renamer(name, tower.state_dict())
    renamer.layer("patches", "conv1")
    renamer.tokens(
        renamer.take("class_embedding")[None],
        renamer.take("positional_embedding"),
        math.prod(architecture.grid),
    )
    if architecture.input_norm:
        renamer.layer("input_norm", "ln_pre")
    rename_blocks(renamer, architecture.depth)
    renamer.layer("norm", "ln_post")
    renamer.put("projection", renamer.take("proj").T)
    return check_against_library(renamer.finish(architecture, antialias_positions=True), tower)


def _named_model_options(name: str, model: str, tag: str, *, download: bool) -> dict[str, Any]:
    vision = open_clip.get_model_config(model).get("vision_cfg", {})
    if "timm_model_name" in vision or not isinstance(vision.get("layers", 12), int):
        refuse(name, f"its image tower is {vision.get('timm_model_name', 'a ResNet')}")
    tags = open_clip.list_pretrained_tags_by_model(model)
    if download and not tags:
        raise FedPromptError(
            f"open_clip has no weights for {model}. Give a checkpoint of your own."
        )
    tag = tag or (tags[0] if download else "")
    if tag and tag not in tags:
        raise FedPromptError(f"open_clip has no weights {tag!r} for {model}. {suggest(tag, tags)}")
    published = open_clip.get_pretrained_cfg(model, tag) if tag else {}
    preprocessing = {
        key: published[key] for key in ("mean", "std", "interpolation") if key in published
    }
    return {
        "pretrained": tag if download else None,
        # open_clip only warns when a tag was trained with QuickGELU and the model name lacks it.
        "force_quick_gelu": published.get("quick_gelu", False),
        "force_preprocess_cfg": preprocessing,
    }


def _describe(name: str, tower: VisionTransformer) -> Architecture:
    if type(tower) is not VisionTransformer:
        refuse(name, f"its image tower is a {type(tower).__name__}")
    block = tower.transformer.resblocks[0]
    if type(block) is not ResidualAttentionBlock:
        refuse(name, f"it uses {type(block).__name__}")
    if tower.attn_pool is not None:
        refuse(name, "it uses attention pooling")
    if tower.pool_type not in ("tok", "avg"):
        refuse(name, f"it uses {tower.pool_type!r} pooling")
    pooling: Pooling = "class_token"
    if tower.pool_type == "avg":
        pooling = "mean_then_norm" if tower.final_ln_after_pool else "norm_then_mean"
    tower.output_tokens = False
    return Architecture(
        width=tower.conv1.out_channels,
        depth=len(tower.transformer.resblocks),
        heads=block.attn.num_heads,
        mlp_width=block.mlp.c_fc.out_features,
        patch=tower.patch_size[0],
        stride=tower.patch_size[0],
        size=tower.image_size,
        norm_eps=block.ln_1.eps,
        activation=identify_activation(name, block.mlp.gelu),
        input_norm=not isinstance(tower.ln_pre, nn.Identity),
        pooling=pooling,
        projection=tower.output_dim,
        mean=tower.preprocess_cfg["mean"],
        std=tower.preprocess_cfg["std"],
        interpolation=nearest_interpolation(tower.preprocess_cfg["interpolation"]),
    )

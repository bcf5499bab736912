"""Importing timm's vision transformers."""

import math
from collections.abc import Callable

import timm
import torch
from timm.layers import Mlp, PatchEmbed
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn

from fedprompt.core.architecture import Architecture, Pooling, Size
from fedprompt.core.errors import FedPromptError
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


def load_timm(
    name: str, spec: str, read_weights: Callable[[], Weights] | None, size: Size | None
) -> Backbone:
    """Load the model that timm calls `spec`, with its published weights unless given others."""
    try:
        with torch.device("meta"):  # enough to refuse a model before downloading it
            outline = timm.create_model(spec, pretrained=False)
    except Exception as error:
        raise load_error(name, error) from error
    _require_plain(name, outline)
    if read_weights is not None:
        return convert_timm(name, _with_weights(name, spec, outline, read_weights(), size))
    try:
        model = timm.create_model(spec, pretrained=True)
    except Exception as error:
        raise load_error(name, error) from error
    return convert_timm(name, model)


def convert_timm(name: str, model: nn.Module) -> Backbone:
    """Convert a model whose feature is timm's pre-logits output."""
    vit: VisionTransformer = model.eval()
    _require_plain(name, vit)
    architecture = _describe(name, vit)
    renamer = Renamer(name, vit.state_dict())
    renamer.drop("head.")
    renamer.layer("patches", "patch_embed.proj")
    prefix = [renamer.take(key)[0] for key in ("cls_token", "reg_token") if renamer.has(key)]
    renamer.tokens(
        torch.cat([torch.empty(0, architecture.width), *prefix]),
        renamer.take("pos_embed")[0],
        math.prod(architecture.grid),
    )
    if architecture.input_norm:
        renamer.layer("input_norm", "norm_pre")
    rename_timm_blocks(renamer, architecture.depth)
    renamer.layer("norm", "fc_norm" if renamer.has("fc_norm.weight") else "norm")
    return check_against_library(
        renamer.finish(architecture, antialias_positions=True),
        lambda images: vit.forward_head(vit.forward_features(images), pre_logits=True),
    )


def rename_timm_blocks(renamer: Renamer, depth: int) -> None:
    for index in range(depth):
        block = f"blocks.{index}"
        renamer.layer(f"{block}.attention_norm", f"{block}.norm1")
        renamer.fused_qkv(f"{block}.attention", f"{block}.attn.qkv.")
        renamer.layer(f"{block}.attention.out", f"{block}.attn.proj", f"{block}.ls1.gamma")
        renamer.layer(f"{block}.mlp_norm", f"{block}.norm2")
        renamer.layer(f"{block}.mlp_in", f"{block}.mlp.fc1")
        renamer.layer(f"{block}.mlp_out", f"{block}.mlp.fc2", f"{block}.ls2.gamma")


def _require_plain(name: str, model: VisionTransformer) -> None:
    if type(model) is not VisionTransformer:
        refuse(name, f"it is a {type(model).__name__}")
    block = model.blocks[0]
    if type(block) is not Block:
        refuse(name, f"it uses {type(block).__name__}")
    for part, plain in (
        (model.patch_embed, PatchEmbed),
        (block.mlp, Mlp),
        (block.norm1, nn.LayerNorm),
    ):
        if not isinstance(part, plain):
            refuse(name, f"it uses {type(part).__name__}")
    if model.global_pool not in ("token", "avg"):
        refuse(name, f"it uses {model.global_pool!r} pooling")


def _describe(name: str, model: VisionTransformer) -> Architecture:
    block, config = model.blocks[0], model.pretrained_cfg
    pooling: Pooling = "class_token"
    if model.global_pool == "avg":
        pooling = "norm_then_mean" if isinstance(model.fc_norm, nn.Identity) else "mean_then_norm"
    return Architecture(
        width=model.embed_dim,
        depth=len(model.blocks),
        heads=block.attn.num_heads,
        mlp_width=block.mlp.fc1.out_features,
        patch=model.patch_embed.patch_size[0],
        stride=model.patch_embed.patch_size[0],
        size=model.patch_embed.img_size,
        prefix_tokens=model.num_prefix_tokens,
        norm_eps=block.norm1.eps,
        activation=identify_activation(name, block.mlp.act),
        input_norm=not isinstance(model.norm_pre, nn.Identity),
        pooling=pooling,
        mean=config["mean"],
        std=config["std"],
        interpolation=nearest_interpolation(config["interpolation"]),
    )


def _with_weights(
    name: str, spec: str, outline: VisionTransformer, weights: Weights, size: Size | None
) -> nn.Module:
    trained_size = _trained_size(name, outline, weights, size)
    model = timm.create_model(spec, pretrained=False, num_classes=0, img_size=trained_size)
    body = {k: v for k, v in weights.items() if not k.startswith(("head.", "mask_token"))}
    load_exactly(name, spec, model, body)
    return model


def _trained_size(
    name: str, outline: VisionTransformer, weights: Weights, size: Size | None
) -> Size:
    """A checkpoint gives the number of positions but not their grid, so find one that fits."""
    if "pos_embed" not in weights:
        return outline.patch_embed.img_size
    patch = outline.patch_embed.patch_size[0]
    leading = 0 if outline.no_embed_class else outline.num_prefix_tokens
    patches = weights["pos_embed"].shape[1] - leading
    for height, width in (
        outline.patch_embed.img_size,
        size or (0, 0),
        (math.isqrt(patches) * patch,) * 2,
    ):
        if (height // patch) * (width // patch) == patches:
            return height, width
    raise FedPromptError(
        f"{name} has positions for {patches} patches, but does not say how they are arranged. "
        "Give the size that it was trained at as --size."
    )

"""Importing the ViT checkpoints of TransReID, CLIP-ReID and FastReID.

They store no settings, so those of each project's published configurations are assumed.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fedprompt.core.architecture import Architecture, Size, patch_grid
from fedprompt.core.errors import FedPromptError
from fedprompt.formats.tensorfile import under
from fedprompt.trainer.backbones.from_open_clip import rename_blocks
from fedprompt.trainer.backbones.from_timm import rename_timm_blocks
from fedprompt.trainer.backbones.source import Backbone, Renamer, Weights, refuse

log = logging.getLogger(__name__)

_SIZES, _STRIDES = ((256, 128), (384, 128), (256, 256)), (16, 12, 11, 14)
_HEAD_WIDTH = 64
_BATCH_NORM_EPS = 1e-5
# The one model of TransReID and FastReID with 8 blocks has wider heads, and a scale of its own.
_SHALLOW_DEPTH, _SHALLOW_HEADS, _SHALLOW_SCALE = 8, 8, 768**-0.5


def is_reid_checkpoint(weights: Weights) -> bool:
    """Each has a classifier of people, which sets it apart from any model with a `backbone`."""
    has_head = any(key.startswith(("classifier", "bottleneck", "heads.")) for key in weights)
    return has_head and any(key in weights for key in _FAMILIES)


def convert_reid(name: str, weights: Weights, size: Size | None) -> Backbone:
    """`size` is the one that it was trained at, if that is not a usual one."""
    family, convert = next(found for key, found in _FAMILIES.items() if key in weights)
    backbone = convert(name, weights, size)
    shape = backbone.architecture
    log.info(
        "%s is from %s: %dx%d, stride %d, %d heads, %s resizing, and pixel mean and deviation 0.5",
        *(name, family, *shape.size, shape.stride, shape.heads, shape.interpolation),
    )
    return replace(backbone, reid_size=shape.size)


def _transreid(name: str, weights: Weights, size: Size | None) -> Backbone:
    """Its feature is the class token before the neck."""
    trunk = under("base.", weights)
    if last := under("b1.0.", weights):
        # With local branches, the trunk's own last block and norm are never trained or run.
        block = f"blocks.{_depth(trunk, 'blocks.') - 1}."
        trunk |= {block + key: value for key, value in last.items()}
        trunk |= {f"norm.{key}": value for key, value in under("b1.1.", weights).items()}
        log.warning("Dropped the local branches of %s, so its published score will differ", name)
    _require_only(name, weights, "base.", "b1.", "b2.", "bottleneck", "classifier")
    return _timm_like(name, trunk, size, None, interpolation="bilinear")


def _fastreid(name: str, weights: Weights, size: Size | None) -> Backbone:
    """Its feature comes after the neck: a linear layer, a batch norm, both or neither."""
    _require_only(name, weights, "backbone.", "heads.bottleneck.", "heads.weight")
    trunk, neck = under("backbone.", weights), Renamer(name, under("heads.bottleneck.", weights))
    weight, norm = torch.eye(trunk["cls_token"].shape[-1]), "0."
    if weights.get("heads.bottleneck.0.weight", weight).ndim == 4:
        weight, norm = neck.take("0.weight").flatten(1), "1."
    bias = torch.zeros(len(weight))
    if neck.has(f"{norm}running_mean"):
        scale = (
            neck.take(f"{norm}weight") / (neck.take(f"{norm}running_var") + _BATCH_NORM_EPS).sqrt()
        )
        weight = scale[:, None] * weight
        bias = neck.take(f"{norm}bias") - scale * neck.take(f"{norm}running_mean")
    neck.drop(f"{norm}num_batches_tracked")
    neck.check_all_taken()
    return _timm_like(name, trunk, size, (weight, bias), interpolation="bicubic")


def _clip_reid(name: str, weights: Weights, size: Size | None) -> Backbone:
    """Its feature is the class token and its projection side by side, before the necks."""
    training_only = ("bottleneck", "classifier", "prompt_learner.", "text_encoder.")
    _require_only(name, weights, "image_encoder.", "cv_embed", *training_only)
    trunk = under("image_encoder.", weights)
    renamer, depth = Renamer(name, trunk), _depth(trunk, "transformer.resblocks.")
    renamer.layer("patches", "conv1")
    renamer.layer("input_norm", "ln_pre")
    rename_blocks(renamer, depth)
    renamer.layer("norm", "ln_post")
    projection = renamer.take("proj")
    renamer.put("projection", torch.cat([torch.eye(len(projection)), projection.T]))
    token = renamer.take("class_embedding") + _mean_camera(name, weights.get("cv_embed"), 1.0)
    positions = renamer.take("positional_embedding")
    renamer.tokens(token[None], positions, len(positions) - 1)
    clip = {"activation": "quick_gelu", "norm_eps": 1e-5, "input_norm": True}
    return _finish(name, renamer, depth, size, interpolation="bilinear", **clip)


def _timm_like(
    name: str,
    trunk: Weights,
    size: Size | None,
    neck: tuple[Tensor, Tensor] | None,
    **settings: Any,
) -> Backbone:
    renamer, depth = Renamer(name, trunk), _depth(trunk, "blocks.")
    renamer.drop("fc.", "sie_embed")
    renamer.layer("patches", "patch_embed.proj")
    rename_timm_blocks(renamer, depth)
    renamer.layer("norm", "norm")
    positions = renamer.take("pos_embed")[0] + _mean_camera(name, trunk.get("sie_embed"), 3.0)
    renamer.tokens(renamer.take("cls_token")[0], positions, len(positions) - 1)
    if neck:
        renamer.put("projection", *neck)
    if depth == _SHALLOW_DEPTH:
        settings["heads"] = _SHALLOW_HEADS
        factor = _SHALLOW_SCALE * (positions.shape[1] / _SHALLOW_HEADS) ** 0.5
        renamer.weights |= {k: factor * v for k, v in renamer.weights.items() if ".query." in k}
    return _finish(name, renamer, depth, size, **settings)


def _finish(
    name: str, renamer: Renamer, depth: int, size: Size | None, **settings: Any
) -> Backbone:
    weights = renamer.weights
    (patches, width), patch = weights["positions"].shape, weights["patches.weight"].shape[-1]
    if not depth or width % _HEAD_WIDTH:
        refuse(name, f"none of its project's models has width {width} and {depth} blocks")
    size, stride = _geometry(name, patches, patch, size)
    architecture = Architecture(
        width=width,
        depth=depth,
        mlp_width=len(weights["blocks.0.mlp_in.weight"]),
        patch=patch,
        stride=stride,
        size=size,
        projection=len(weights.get("projection.weight", ())) or None,
        **{"heads": width // _HEAD_WIDTH, **settings},
    )
    return renamer.finish(architecture, antialias_positions=False)


def _geometry(name: str, patches: int, patch: int, given: Size | None) -> tuple[Size, int]:
    # The usual ones first: --size may well be a size to resize to, with as many patches by chance.
    for size in (*_SIZES, given) if given else _SIZES:
        for stride in _STRIDES:
            rows, columns = patch_grid(size, patch, stride)
            if rows * columns == patches and stride <= patch <= min(size):
                return size, stride
    raise FedPromptError(
        f"{name} has positions for {patches} patches, which fits no usual size and stride. "
        "Give the size that it was trained at as --size."
    )


def _mean_camera(name: str, rows: Tensor | None, coefficient: float) -> Tensor | float:
    """A training camera's embedding means nothing on a new one."""
    if rows is None:
        return 0
    log.warning(
        "Replaced the %d camera embeddings of %s by their mean, so its published score will differ",
        *(len(rows), name),
    )
    return coefficient * rows.float().flatten(1).mean(0)


def _require_only(name: str, weights: Weights, *prefixes: str) -> None:
    for key in weights:
        if not key.startswith(prefixes):
            refuse(name, f"it has the extra tensor {key!r}")


def _depth(weights: Weights, prefix: str) -> int:
    return len({key.partition(".")[0] for key in under(prefix, weights)})


_FAMILIES: dict[str, tuple[str, Callable[[str, Weights, Size | None], Backbone]]] = {
    "base.cls_token": ("TransReID", _transreid),
    "backbone.cls_token": ("FastReID", _fastreid),
    "image_encoder.class_embedding": ("CLIP-ReID", _clip_reid),
}

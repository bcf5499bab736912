"""Importing open_clip's models: the image tower, the text tower and the tokenizer."""

import math
from dataclasses import replace
from typing import Any

import open_clip
import tokenizers
import torch
from open_clip.tokenizer import SimpleTokenizer
from open_clip.transformer import ResidualAttentionBlock, VisionTransformer
from tokenizers import normalizers, pre_tokenizers
from torch import nn

from fedprompt.core.architecture import Architecture, Pooling, TextArchitecture
from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import suggest
from fedprompt.formats.sentences import Tokenizer, causal_mask
from fedprompt.model.text import TextTransformer
from fedprompt.trainer.backbones.source import (
    Backbone,
    Renamer,
    TextTower,
    Weights,
    check_against_library,
    identify_activation,
    load_error,
    load_exactly,
    nearest_interpolation,
    refuse,
    require_same_output,
)

_PROBES = ["a photo of a cat.", "Caf\u00e9 au lait, it's 42  CUPS!"]
_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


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


def convert_text(name: str, spec: str, model: open_clip.CLIP, weights: Weights | None) -> TextTower:
    """`weights` are a user's checkpoint, whose text tower `model` has yet to take."""
    if type(model) is not open_clip.CLIP:
        refuse(name, "it has a text tower other than CLIP's own")
    tokenizer = open_clip.get_tokenizer(spec)
    if not isinstance(tokenizer, SimpleTokenizer) or tokenizer.vocab_size != model.vocab_size:
        refuse(name, "it has a tokenizer other than CLIP's own")
    if weights is not None:
        load_exactly(name, spec, model, weights)
    block = model.eval().transformer.resblocks[0]
    renamer = Renamer(name, model.state_dict())
    renamer.drop("visual.", "logit_")
    renamer.weights["words"] = renamer.take("token_embedding.weight")
    renamer.weights["positions"] = renamer.take("positional_embedding")
    rename_blocks(renamer, len(model.transformer.resblocks))
    renamer.layer("norm", "ln_final")
    renamer.put("projection", renamer.take("text_projection").T)
    architecture = TextArchitecture(
        width=model.token_embedding.embedding_dim,
        depth=len(model.transformer.resblocks),
        heads=block.attn.num_heads,
        mlp_width=block.mlp.c_fc.out_features,
        norm_eps=block.ln_1.eps,
        activation=identify_activation(name, block.mlp.gelu),
        vocabulary=model.vocab_size,
        context=model.context_length,
        projection=len(renamer.weights["projection.weight"]),
        # Rounded, since it is part of the fingerprint and exp differs between machines.
        logit_scale=round(model.logit_scale.double().exp().item(), 3),
    )
    renamer.check_fit(lambda: TextTransformer(architecture))
    tower = TextTower(
        architecture=architecture, weights=renamer.weights, tokenizer_json=_as_json(tokenizer)
    )
    ids = Tokenizer(tower.tokenizer_json, architecture.context).sentences(_PROBES, prompts=0)
    inputs = torch.tensor(ids), torch.zeros(1, architecture.width), torch.tensor(causal_mask(ids))
    with torch.no_grad():
        ours = TextTransformer.from_weights(architecture, tower.weights)(*inputs)
        require_same_output(name, ours, model.encode_text(tokenizer(_PROBES)))
    return tower


def rename_blocks(renamer: Renamer, depth: int) -> None:
    """Both of CLIP's towers name their blocks alike."""
    for index in range(depth):
        ours, theirs = f"blocks.{index}", f"transformer.resblocks.{index}"
        renamer.layer(f"{ours}.attention_norm", f"{theirs}.ln_1")
        renamer.fused_qkv(f"{ours}.attention", f"{theirs}.attn.in_proj_")
        renamer.layer(f"{ours}.attention.out", f"{theirs}.attn.out_proj", f"{theirs}.ls_1.gamma")
        renamer.layer(f"{ours}.mlp_norm", f"{theirs}.ln_2")
        renamer.layer(f"{ours}.mlp_in", f"{theirs}.mlp.c_fc")
        renamer.layer(f"{ours}.mlp_out", f"{theirs}.mlp.c_proj", f"{theirs}.ls_2.gamma")


def _as_json(source: SimpleTokenizer) -> str:
    """The same byte-pair encoding for the tokenizers library, which needs no torch."""
    merges = sorted(source.bpe_ranks, key=source.bpe_ranks.get)
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(dict(source.encoder), merges, end_of_word_suffix="</w>")
    )
    curly_apostrophe = "\N{RIGHT SINGLE QUOTATION MARK}"
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Replace(curly_apostrophe, "'"), normalizers.Lowercase()]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(_WORDS), "removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    return tokenizer.to_str()

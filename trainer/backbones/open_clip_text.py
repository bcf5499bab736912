"""Importing the text tower and the tokenizer of an open_clip model."""

import open_clip
import tokenizers
import torch
from open_clip.tokenizer import SimpleTokenizer
from tokenizers import normalizers, pre_tokenizers

from fedprompt.core.architecture import TextArchitecture
from fedprompt.formats.sentences import Tokenizer, causal_mask
from fedprompt.model.text import TextTransformer
from fedprompt.trainer.backbones.source import (
    Renamer,
    TextTower,
    Weights,
    identify_activation,
    load_exactly,
    refuse,
    require_same_output,
)

_PROBES = ["a photo of a cat.", "Caf\u00e9 au lait, it's 42  CUPS!"]
_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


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

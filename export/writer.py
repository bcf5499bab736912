"""From a backbone to a bundle. Nothing reaches the folder until the graph has passed its check."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

from fedprompt.core.architecture import ModelSpec, Size
from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import parse_settings
from fedprompt.export.graph import write_graph
from fedprompt.export.parity import check_parity, plan_graphs
from fedprompt.export.staging import MAX_WEIGHT_BYTES, seal, staging_folder
from fedprompt.export.views import write_views
from fedprompt.formats.bundle import (
    FIRST_PROMPTS,
    GRAPH,
    REFERENCES,
    TOKENIZER,
    WEIGHTS,
    Bundle,
    Identity,
    Manifest,
    Precision,
    check_destination,
)
from fedprompt.formats.prompts import Prompts, check_tensors, first_prompts_for
from fedprompt.formats.reference import encode_references
from fedprompt.formats.sentences import Tokenizer
from fedprompt.methods import check_classes_given, get_method
from fedprompt.methods.fedbprompt import FedBPrompt
from fedprompt.methods.neck import NEEDS_A_GRAPH, NeckAndChannels
from fedprompt.model.text import TextTransformer
from fedprompt.model.towers import Towers
from fedprompt.trainer.backbones import Backbone
from fedprompt.trainer.backbones.source import TextTower

log = logging.getLogger(__name__)

_MAX_TOKENS = 4096
_RANK_WITH_STARTER = 16
_FREE_OF_A_STARTER = ("rank", "max_weight")  # options that leave what it serves as it is

PACKAGED_STARTER = Path(__file__).with_name("starter.safetensors")

Starter: TypeAlias = Path | Literal["auto"] | None
Options: TypeAlias = Mapping[str, Any]


def export_bundle(
    backbone: Backbone,
    out: Path,
    *,
    method: str = "fedbprompt",
    classes: Sequence[str] = (),
    size: Size | None = None,
    stride: int | None = None,
    options: Mapping[str, Any] | None = None,
    precision: Precision = "fp32",
    seed: int = 0,
    starter: Starter = None,
) -> Bundle:
    """Write a bundle to `out`, replacing the one there.

    Its first prompts are those of `starter`, a file or "auto". Without any, `seed` decides them.
    """
    check_destination(out)
    chosen = get_method(method)
    if isinstance(chosen, NeckAndChannels):
        raise FedPromptError(NEEDS_A_GRAPH)
    check_classes_given(chosen, classes)
    if not isinstance(chosen, FedBPrompt):
        if isinstance(starter, Path):
            raise FedPromptError(f"{chosen.name} takes no starter prompts. Leave --starter out.")
        starter = None
    parsed = parse_settings(chosen.options_type, options or {})
    text = backbone.text_tower(chosen.name) if chosen.uses_text else None
    size = size or backbone.reid_size or chosen.default_size(backbone.architecture)
    towers = _build(backbone, text, classes, size, stride)
    weights_sha256 = backbone.digest(text)

    def identity_with(values: Mapping[str, Any]) -> Identity:
        parsed = parse_settings(chosen.options_type, values)
        return chosen.identity(towers.spec, parsed, weights_sha256)

    typed = dict(options or {})
    free = {key: typed.pop(key) for key in _FREE_OF_A_STARTER if key in typed}
    trained = choose_starter(starter, typed, identity_with, backbone.short_name)
    if trained:
        stored = trained.header.options
        kept = {"rank": stored["rank"]} if "rank" in stored else {}  # its adapters are trained
        values = {"rank": _RANK_WITH_STARTER, **stored, **free, **kept}
        parsed = parse_settings(chosen.options_type, values)
    chosen.check(towers, parsed)
    identity = chosen.identity(towers.spec, parsed, weights_sha256)
    identity = identity.model_copy(update={"starter": trained.digest if trained else None})
    manifest = Manifest.of(backbone.short_name, identity, precision, parsed)
    with staging_folder(out, identity.contents) as staging:
        log.info("Exporting %s, in %s", identity.describe(manifest.backbone), precision)
        for name, graph in plan_graphs(towers, chosen, parsed).items():
            own: Precision = precision if name == GRAPH else "fp32"
            write_graph(graph, staging / name, own)
            error, references = check_parity(graph, staging / name, own)
            (staging / REFERENCES[name]).write_bytes(encode_references(references))
            log.info("%s agrees with torch: relative error %.1e", name, error)
        write_views(staging / GRAPH, precision, towers.image.architecture.heads)
        first = chosen.first_tensors(towers, parsed, seed) | (trained.tensors if trained else {})
        (staging / FIRST_PROMPTS).write_bytes(first_prompts_for(manifest, first).content)
        (staging / WEIGHTS).write_bytes(towers.encode_weights())
        if text:
            (staging / TOKENIZER).write_text(text.tokenizer_json, "utf-8")
        manifest = seal(manifest, staging)
    return Bundle(out, manifest)


def _build(
    backbone: Backbone,
    text: TextTower | None,
    classes: Sequence[str],
    size: Size,
    stride: int | None,
) -> Towers:
    image = backbone.build(size, stride)
    _check_limits(backbone, image.architecture.tokens)
    if classes:  # a crop of a person is stretched, but an object must keep its shape
        image.architecture = image.architecture.model_copy(update={"resize": "crop"})
    spec = ModelSpec(
        architecture=image.architecture,
        text=text.architecture if text else None,
        classes=tuple(classes),
    )
    if text is None:
        return Towers(spec, image)
    tower = TextTransformer.from_weights(text.architecture, text.weights)
    return Towers(spec, image, tower, Tokenizer(text.tokenizer_json, text.architecture.context))


def _check_limits(backbone: Backbone, tokens: int) -> None:
    size = sum(tensor.nbytes for tensor in backbone.weights.values())
    if size > MAX_WEIGHT_BYTES:
        raise FedPromptError(
            f"{backbone.name} has {size / 1e9:.1f} GB of weights, and a bundle holds up to "
            f"{MAX_WEIGHT_BYTES / 1e9:.0f} GB. Choose a ViT-L or a smaller backbone."
        )
    if tokens > _MAX_TOKENS:
        raise FedPromptError(
            f"This size and stride give {tokens:,} tokens, and a bundle takes up to "
            f"{_MAX_TOKENS:,}. Use a smaller --size or a larger --stride."
        )


def choose_starter(
    starter: Starter, typed: Options, identity_with: Callable[[Options], Identity], backbone: str
) -> Prompts | None:
    """Choose a bundle's starter prompts. A file must fit.

    "auto" takes the packaged prompts where they fit, and otherwise none.
    `typed` holds the options that the user set. Starter prompts bring their own.
    """
    if starter is None:
        return None
    prompts = Prompts.load(PACKAGED_STARTER if starter == "auto" else starter, None)
    identity = identity_with(prompts.header.options)
    fits = identity.fingerprint() == prompts.header.fingerprint
    if starter == "auto":
        if fits and typed:
            raise FedPromptError(
                f"The starter prompts were not trained with --set {next(iter(typed))}, and without "
                "them this backbone finds almost nobody. Leave it out, give it to `fedprompt "
                "starter`, or add --starter none to learn from nothing."
            )
        if not fits:
            log.info(
                "The packaged starter prompts are for %s. If this backbone was not trained for "
                "ReID, make its own with `fedprompt starter`",
                prompts.header.made_for,
            )
        return prompts if fits else None
    if typed:
        raise FedPromptError(
            f"{starter} decides the options. Give --set to `fedprompt starter` instead."
        )
    if not fits:
        raise FedPromptError(
            f"{starter} was made for {prompts.header.made_for}, and this is "
            f"{identity.describe(backbone)}. Export with the --backbone, --size and --stride "
            "that `fedprompt starter` was given."
        )
    check_tensors(prompts.tensors, identity.shapes, starter)
    return prompts

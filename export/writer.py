"""From a backbone to a bundle. Nothing reaches the folder until the graph has passed its check."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError

from fedprompt.core.architecture import Size
from fedprompt.core.bundle import (
    CONTENTS,
    FIRST_PROMPTS,
    GRAPH,
    MANIFEST,
    WEIGHTS,
    Bundle,
    FileEntry,
    Identity,
    Manifest,
    check_destination,
)
from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.files import flush_to_disk, sha256_of
from fedprompt.core.prompts import Prompts, PromptsHeader
from fedprompt.core.records import parse_settings
from fedprompt.export.graph import write_graph
from fedprompt.export.parity import check_parity
from fedprompt.methods import get_method
from fedprompt.trainer.backbones import Backbone

log = logging.getLogger(__name__)

_MAX_WEIGHT_BYTES = 2_000_000_000  # ONNX's limit for one file
_MAX_TOKENS = 4096


def export_bundle(
    backbone: Backbone,
    out: Path,
    *,
    method: str = "fedbprompt",
    size: Size | None = None,
    stride: int | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> Bundle:
    """Write a bundle to `out`, replacing the one there. `seed` decides the first prompts."""
    check_destination(out)
    chosen = get_method(method)
    parsed = parse_settings(chosen.options_type, options or {})
    model = backbone.build(size or chosen.default_size(backbone.architecture), stride)
    architecture, network = model.architecture, chosen.network(model)
    _check_limits(backbone, architecture.tokens)
    identity = Identity(
        weights_sha256=backbone.digest(),
        architecture=architecture,
        method=chosen.name,
        shapes=chosen.shapes(architecture, parsed),
    )
    manifest = Manifest(
        backbone=backbone.short_name,
        identity=identity,
        fingerprint=identity.fingerprint(),
        options=parsed.model_dump(mode="json"),
        files={},
    )
    header = PromptsHeader(
        fingerprint=manifest.fingerprint,
        made_for=Bundle(out, manifest).description,
        run="",
        round=0,
        options=manifest.options,
    )
    with _staging(out) as staging:
        log.info("Exporting %s", header.made_for)
        bare = chosen.engine_inputs(architecture, parsed, None)
        write_graph(network, architecture, bare, staging / GRAPH)
        error = check_parity(staging / GRAPH, network, architecture, chosen, parsed)
        log.info("The graph agrees with torch: relative error %.1e", error)
        first = Prompts.create(header, chosen.first_tensors(model, parsed, seed))
        (staging / FIRST_PROMPTS).write_bytes(first.content)
        (staging / WEIGHTS).write_bytes(safetensors.torch.save(model.state_dict()))
        files = {name: _describe(staging / name) for name in CONTENTS}
        manifest = manifest.model_copy(update={"files": files})
        (staging / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", "utf-8")
    return Bundle(out, manifest)


def _check_limits(backbone: Backbone, tokens: int) -> None:
    size = sum(tensor.nbytes for tensor in backbone.weights.values())
    if size > _MAX_WEIGHT_BYTES:
        raise FedPromptError(
            f"{backbone.name} has {size / 1e9:.1f} GB of weights, and a bundle holds up to "
            f"{_MAX_WEIGHT_BYTES / 1e9:.0f} GB. Choose a ViT-L or a smaller backbone."
        )
    if tokens > _MAX_TOKENS:
        raise FedPromptError(
            f"This size and stride give {tokens:,} tokens, and a bundle takes up to "
            f"{_MAX_TOKENS:,}. Use a smaller --size or a larger --stride."
        )


def _describe(path: Path) -> FileEntry:
    return FileEntry(size=path.stat().st_size, sha256=sha256_of(path))


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    """Give a scratch folder, whose files move to `out` if the block ends without an error."""
    staging, is_new = out / ".staging", not out.exists()
    try:
        staging.mkdir(parents=True, exist_ok=True)
        yield staging
        names = (*CONTENTS, MANIFEST)  # the manifest last: its checksums expose a cut-off move
        for name in names:
            flush_to_disk(staging / name)
        for name in names:
            (staging / name).replace(out / name)
        flush_to_disk(out)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise FedPromptError(
            f"Cannot write {out}: {cause}. Check the path, its rights and the free space."
        ) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                out.rmdir()  # succeeds only when nothing was written

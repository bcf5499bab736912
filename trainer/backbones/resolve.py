"""Working out which library a backbone's name, folder or file belongs to."""

import difflib
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import open_clip
import timm
from huggingface_hub import snapshot_download

from fedprompt.core.architecture import Size
from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.files import read_bytes
from fedprompt.trainer.backbones.checkpoints import (
    CHECKPOINT_SUFFIXES,
    is_own_file,
    load_own,
    read_checkpoint,
    read_model_folder,
)
from fedprompt.trainer.backbones.from_open_clip import is_open_clip_name, load_open_clip
from fedprompt.trainer.backbones.from_reid import convert_reid, is_reid_checkpoint
from fedprompt.trainer.backbones.from_timm import load_timm
from fedprompt.trainer.backbones.from_transformers import convert_transformers, require_plain
from fedprompt.trainer.backbones.source import Backbone, Weights, load_error

_CONFIG, _OPEN_CLIP_CONFIG = "config.json", "open_clip_config.json"
_WEIGHT_FILES = ("model.safetensors", "model-*.safetensors", "pytorch_model*.bin")
_OPEN_CLIP_FILES = ("open_clip_*.safetensors", "open_clip_*.bin")


def load_backbone(
    source: str, *, architecture: str | None = None, size: Size | None = None
) -> Backbone:
    """Load a timm or open_clip name, a Hugging Face repository, a model folder or a checkpoint.

    A checkpoint with no config beside it needs `architecture`: any of the others, to describe it.
    Those of `pretrain`, TransReID, CLIP-ReID and FastReID are recognised without.
    `size` only helps to lay out such a checkpoint's positions.
    """
    source = source.removeprefix("local-dir:").removeprefix("hf-hub:")
    path = Path(source).expanduser()
    if not path.is_file():
        if architecture:
            raise FedPromptError(
                f"--architecture describes a checkpoint file, and {source} is not one. "
                "Check the path, or leave --architecture out."
            )
        return _load(source, source, None, size)
    weights = {} if is_own_file(path) else read_checkpoint(path)
    if not weights or is_reid_checkpoint(weights):
        if architecture:
            raise FedPromptError(f"{source} is recognised by itself. Leave --architecture out.")
        return convert_reid(source, weights, size) if weights else load_own(source, path)
    if not architecture and not _is_model_folder(path.parent):
        raise FedPromptError(
            f"{source} holds weights alone, which do not tell the number of heads, the activation "
            "or the pixel statistics. Name the model that it was trained from, for example "
            "--architecture vit_base_patch16_224, ViT-B-16:openai or facebook/dinov2-small."
        )
    return _load(source, architecture or str(path.parent), weights, size)


def _load(name: str, spec: str, weights: Weights | None, size: Size | None) -> Backbone:
    folder = Path(spec).expanduser()
    if folder.is_dir():
        return _load_folder(name, folder, lambda: weights or read_model_folder(folder), size)
    if is_open_clip_name(spec):
        return load_open_clip(name, spec, weights)
    if spec.lower().endswith(CHECKPOINT_SUFFIXES) or spec.startswith((".", "/", "~")):
        raise FedPromptError(f"The backbone {spec} does not exist. Check the path.")
    if re.fullmatch(r"[\w.-]+/[\w.-]+", spec):
        configs = _download(spec, "*config.json")
        files = _OPEN_CLIP_FILES if (configs / _OPEN_CLIP_CONFIG).is_file() else _WEIGHT_FILES
        return _load_folder(name, configs, lambda: weights or _download_weights(spec, files), size)
    if timm.is_model(spec):
        return load_timm(name, spec, (lambda: weights) if weights else None, size)
    nearest = difflib.get_close_matches(spec, timm.list_models() + open_clip.list_models(), n=1)
    raise FedPromptError(
        f"The backbone {spec!r} is not a file, a folder, a timm or open_clip name, or a Hugging "
        "Face repository. " + (f"Did you mean {nearest[0]!r}?" if nearest else "Check the name.")
    )


def _load_folder(
    name: str, folder: Path, read_weights: Callable[[], Weights], size: Size | None
) -> Backbone:
    if not _is_model_folder(folder):
        raise FedPromptError(
            f"{name} has neither {_CONFIG} nor {_OPEN_CLIP_CONFIG}. "
            "Give a model folder, or a checkpoint file with --architecture."
        )
    if (folder / _OPEN_CLIP_CONFIG).is_file():
        return load_open_clip(name, f"local-dir:{folder}", read_weights())
    config = _read_json(folder / _CONFIG)
    if "architecture" in config:
        return load_timm(name, f"local-dir:{folder}", read_weights, size)
    if "model_type" not in config:
        raise FedPromptError(
            f"{folder / _CONFIG} has neither timm's 'architecture' nor transformers' "
            "'model_type'. Save the model with one of those libraries."
        )
    require_plain(name, config)
    preprocessor = _read_json(folder / "preprocessor_config.json")
    try:
        return convert_transformers(name, config, preprocessor, read_weights())
    except (TypeError, ValueError) as error:
        raise FedPromptError(
            f"The settings in {folder} are invalid: {first_line(error)}. Save the model again."
        ) from error


def _is_model_folder(folder: Path) -> bool:
    return (folder / _CONFIG).is_file() or (folder / _OPEN_CLIP_CONFIG).is_file()


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_bytes(path))) if path.is_file() else {}
    except (TypeError, ValueError) as error:
        raise FedPromptError(
            f"{path} is not a JSON object: {first_line(error)}. Copy or save it again."
        ) from error


def _download(repository: str, pattern: str) -> Path:
    try:
        return Path(snapshot_download(repository, allow_patterns=[pattern]))
    except Exception as error:
        raise load_error(repository, error) from error


def _download_weights(repository: str, patterns: Sequence[str]) -> Weights:
    """Repositories often hold one model in several formats; fetch the first that is there."""
    for pattern in patterns:
        if files := sorted(_download(repository, pattern).glob(pattern)):
            return {key: value for path in files for key, value in read_checkpoint(path).items()}
    raise FedPromptError(f"{repository} holds no PyTorch weights. Choose another repository.")

"""The file that `fedprompt pretrain` writes: weights that describe themselves."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
from safetensors import SafetensorError, safe_open

from fedprompt.core.architecture import Architecture
from fedprompt.core.files import read_bytes, write_atomically
from fedprompt.core.records import Versioned
from fedprompt.formats.tensorfile import HEADER_KEY, decode_tensors, encode_tensors
from fedprompt.trainer.backbones.source import Backbone, Renamer


class _Header(Versioned):
    kind: Literal["backbone"] = "backbone"
    architecture: Architecture
    antialias_positions: bool


def is_own_file(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return HEADER_KEY in (file.metadata() or {})
    except (SafetensorError, OSError):
        return False


def save_backbone(backbone: Backbone, path: Path) -> None:
    header = _Header(
        architecture=backbone.architecture, antialias_positions=backbone.antialias_positions
    )
    tensors = {name: tensor.numpy(force=True) for name, tensor in backbone.weights.items()}
    write_atomically(path, encode_tensors(header, tensors))


def load_own(name: str, path: Path) -> Backbone:
    remedy = "Give the file that `fedprompt pretrain` wrote."
    header, tensors = decode_tensors(_Header, read_bytes(path), path, remedy)
    renamer = Renamer(name, {})
    renamer.weights = {key: torch.tensor(value) for key, value in tensors.items()}
    backbone = renamer.finish(header.architecture, antialias_positions=header.antialias_positions)
    return replace(backbone, reid_size=header.architecture.size)

"""Weight files: reading others' without running anything in them, and that of `pretrain`."""

import math
import pickle  # noqa: TID251 (only to recognise its error)
import struct
from dataclasses import replace
from pathlib import Path
from typing import Literal

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fedprompt.core.architecture import Architecture
from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.files import read_bytes, write_atomically
from fedprompt.core.records import Versioned
from fedprompt.formats.tensorfile import HEADER_KEY, decode_tensors, encode_tensors
from fedprompt.trainer.backbones.source import Backbone, Renamer, Weights

CHECKPOINT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")
_WRAPPER_KEYS = ("state_dict", "model", "model_state_dict")
_READ_ERRORS = (
    SafetensorError,
    OSError,
    RuntimeError,
    EOFError,
    LookupError,
    ValueError,
    struct.error,
)
_TORCH_MARKS = (b"PK", b"\x80")  # a zip, or the older bare pickle
_NUMPY_NUMBER = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype")


def read_checkpoint(path: Path) -> Weights:
    try:
        is_safetensors = path.suffix.lower() == ".safetensors"
        content = safetensors.torch.load_file(path) if is_safetensors else _read_torch_file(path)
    except pickle.UnpicklingError as error:
        raise FedPromptError(
            f"{path} is not a file of plain tensors, and loading more could run code. "
            "Save the model's state_dict as .safetensors and use that."
        ) from error
    except _READ_ERRORS as error:
        raise FedPromptError(
            f"{path} is not a readable checkpoint: {first_line(error)}. Copy or save it again."
        ) from error
    for key in _WRAPPER_KEYS:
        if isinstance(content, dict) and isinstance(content.get(key), dict):
            content = content[key]
    entries = content.items() if isinstance(content, dict) else ()
    weights = {
        str(key).removeprefix("module.").removeprefix("_orig_mod."): value
        for key, value in entries
        if isinstance(value, Tensor)
    }
    if not weights:
        raise FedPromptError(f"{path} holds no named tensors. Save the model's state_dict.")
    return weights


def read_model_folder(folder: Path) -> Weights:
    """Read a folder's one checkpoint, or all its shards. Safetensors wins over other formats."""
    for suffix in CHECKPOINT_SUFFIXES:
        files = [path for path in sorted(folder.glob(f"*{suffix}")) if path.name[0] != "."]
        if len(files) > 1 and not all("-of-" in path.name for path in files):
            raise FedPromptError(
                f"{folder} holds several checkpoints ({', '.join(path.name for path in files)}). "
                "Give the one you mean as the backbone."
            )
        if files:
            return {key: value for path in files for key, value in read_checkpoint(path).items()}
    raise FedPromptError(f"{folder} holds no weights. Add the model's .safetensors file.")


def _read_torch_file(path: Path) -> object:
    if torch.__version__ < "2.6":  # earlier releases could run code despite weights_only
        raise FedPromptError(
            f"{path} can be read safely only by torch 2.6 or later. "
            "Upgrade torch, or use a .safetensors file."
        )
    with path.open("rb") as stream:
        if not stream.read(2).startswith(_TORCH_MARKS):
            raise ValueError("torch did not save it; a failed download can leave a page of text")
    with torch.serialization.safe_globals([(_Skipped, name) for name in _NUMPY_NUMBER]):
        return torch.load(path, map_location="cpu", weights_only=True)


class _Skipped:
    """Takes the place of a numpy number, such as the score that FastReID saves with its weights."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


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
    write_atomically(path, encode_tensors(header, tensors), is_public=True)


def load_own(name: str, path: Path) -> Backbone:
    remedy = "Give the file that `fedprompt pretrain` wrote."
    header, tensors = decode_tensors(_Header, read_bytes(path, math.inf), path, remedy)
    renamer = Renamer(name, {})
    renamer.weights = {key: torch.tensor(value) for key, value in tensors.items()}
    backbone = renamer.finish(header.architecture, antialias_positions=header.antialias_positions)
    return replace(backbone, reid_size=header.architecture.size)

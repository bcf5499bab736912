"""Named tensors with a validated header, as safetensors: one container for disk and wire."""

import json
from collections.abc import Mapping
from typing import TypeAlias, TypeVar

import numpy as np
import safetensors.numpy
import xxhash
from safetensors import SafetensorError

from fedprompt.core.errors import DamagedError
from fedprompt.core.records import V, Versioned, check_not_newer, decode_record

Tensors: TypeAlias = dict[str, np.ndarray]
T = TypeVar("T")

HEADER_KEY = "fedprompt"

# The header's first field. It covers the rest of the header as written, and the tensors.
_SEAL = '{{"checksum":"{}",'
_SEAL_LENGTH = len(_SEAL.format(32 * "0"))


def encode_tensors(header: Versioned, tensors: Tensors) -> bytes:
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    text = header.encode().decode()
    sealed = _SEAL.format(_checksum(text, contiguous)) + text[1:]
    return safetensors.numpy.save(contiguous, {HEADER_KEY: sealed})


def decode_tensors(
    kind: type[V], content: bytes, source: object, remedy: str = ""
) -> tuple[V, Tensors]:
    damaged = DamagedError(
        f"{source} is damaged, or was not written by fedprompt. {remedy}".strip()
    )
    try:
        tensors = safetensors.numpy.load(content)
        # safetensors offers metadata for files only; its layout is a length, then that much JSON.
        index = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        sealed = (index.get("__metadata__") or {})[HEADER_KEY]
        version, text = json.loads(sealed)["format_version"], "{" + sealed[_SEAL_LENGTH:]
        is_whole = sealed.startswith(_SEAL.format(_checksum(text, tensors)))
    except (SafetensorError, KeyError, ValueError, TypeError, RecursionError) as error:
        raise damaged from error
    check_not_newer(version, kind.newest_version(), source)  # whose checksum may be of another kind
    if not is_whole:
        raise damaged
    return decode_record(kind, text, f"The header of {source}", remedy), tensors


def _checksum(text: str, tensors: Tensors) -> str:
    """safetensors has none, and a flipped bit in a prompt would otherwise be served."""
    digest = xxhash.xxh3_128(text.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def prefixed(prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    """For keeping several sets of tensors in one file."""
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}

"""Named tensors with a validated header, as safetensors: one container for disk and wire."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import V, Versioned, decode_record

Tensors: TypeAlias = dict[str, np.ndarray]
T = TypeVar("T")

HEADER_KEY = "fedprompt"


def encode_tensors(header: Versioned, tensors: Tensors) -> bytes:
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    fields = header.model_dump(mode="json")
    fields["checksum"] = _checksum(fields, contiguous)
    return safetensors.numpy.save(contiguous, {HEADER_KEY: json.dumps(fields)})


def decode_tensors(
    kind: type[V], content: bytes, source: object, remedy: str = ""
) -> tuple[V, Tensors]:
    damaged = FedPromptError(
        f"{source} is damaged, or was not written by fedprompt. {remedy}".strip()
    )
    try:
        tensors = safetensors.numpy.load(content)
        # safetensors offers metadata for files only; its layout is a length, then that much JSON.
        index = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        fields = dict(json.loads((index.get("__metadata__") or {})[HEADER_KEY]))
    except (SafetensorError, KeyError, ValueError, TypeError, RecursionError) as error:
        raise damaged from error
    checksum = fields.pop("checksum", None)
    header = decode_record(kind, json.dumps(fields), f"The header of {source}", remedy)
    if checksum != _checksum(fields, tensors):
        raise damaged
    return header, tensors


def _checksum(fields: dict[str, Any], tensors: Tensors) -> str:
    """safetensors has none, and a flipped bit in a prompt would otherwise be served."""
    digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def prefixed(prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    """For keeping several sets of tensors in one file."""
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}

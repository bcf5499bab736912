"""Named tensors with a validated header, as safetensors: one container for disk and wire."""

import json
from typing import TypeAlias

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import V, Versioned, decode_record

Tensors: TypeAlias = dict[str, np.ndarray]

_HEADER_KEY = "fedprompt"


def encode_tensors(header: Versioned, tensors: Tensors) -> bytes:
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    return safetensors.numpy.save(contiguous, {_HEADER_KEY: header.model_dump_json()})


def decode_tensors(
    kind: type[V], content: bytes, source: object, remedy: str = ""
) -> tuple[V, Tensors]:
    try:
        tensors = safetensors.numpy.load(content)
        # safetensors offers metadata for files only; its layout is a length, then that much JSON.
        index = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        header = (index.get("__metadata__") or {})[_HEADER_KEY]
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise FedPromptError(
            f"{source} is damaged, or was not written by fedprompt. {remedy}".strip()
        ) from error
    return decode_record(kind, header, f"The header of {source}", remedy), tensors

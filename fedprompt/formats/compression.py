"""Smaller updates: the change from the global prompts, in float16 or int8.

What rounding loses in one round is added to the next round's change (error feedback).
"""

from typing import Literal, TypeAlias

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.formats.tensorfile import Tensors

Encoding: TypeAlias = Literal["fp32", "fp16", "int8"]

_SCALE = "scale/"  # a prefix: what each row of an int8 tensor is multiplied by
_INT8_MAX = 127
_FP16_MAX = float(np.finfo(np.float16).max)


def compress(
    tensors: Tensors, start: Tensors, encoding: Encoding, carried: Tensors
) -> tuple[Tensors, Tensors]:
    """Return what to send, and what to carry into the next round."""
    if encoding == "fp32":
        return tensors, {}
    sent, lost = {}, {}
    for name, tensor in tensors.items():
        if tensor.dtype != np.float32:
            sent[name] = tensor
            continue
        change = tensor - start.get(name, 0) + carried.get(name, 0)
        if encoding == "fp16":
            sent[name] = change.clip(-_FP16_MAX, _FP16_MAX).astype(np.float16)
        else:
            scale = np.abs(change).max(axis=-1, keepdims=True) / _INT8_MAX
            steps = np.divide(change, scale, out=np.zeros_like(change), where=scale > 0)
            sent[name] = steps.round().clip(-_INT8_MAX, _INT8_MAX).astype(np.int8)
            sent[_SCALE + name] = scale
        if name in start:  # prototypes are made anew each round
            lost[name] = change - _change(name, sent, "The update")
    return sent, lost


def expand(sent: Tensors, start: Tensors, source: object) -> Tensors:
    """The tuned tensors in float32. Each tensor's type says how it was sent."""
    tensors = {}
    for name, tensor in sent.items():
        if tensor.dtype in (np.float16, np.int8):
            if name in start and tensor.shape != start[name].shape:
                raise FedPromptError(
                    f"{source} has {name!r} in the shape {tensor.shape}, not {start[name].shape}."
                )
            with np.errstate(over="ignore", invalid="ignore"):  # the caller checks the result
                tensors[name] = _change(name, sent, source) + start.get(name, 0)
        elif not (name.startswith(_SCALE) and name.removeprefix(_SCALE) in sent):
            tensors[name] = tensor
    return tensors


def _change(name: str, sent: Tensors, source: object) -> np.ndarray:
    tensor, scale = sent[name], sent.get(_SCALE + name)
    if tensor.dtype == np.float16:
        return tensor.astype(np.float32)
    if scale is None or scale.dtype != np.float32 or scale.shape != (*tensor.shape[:-1], 1):
        raise FedPromptError(f"{source} lacks a float32 scale for each row of {name[:80]!r}.")
    return tensor * scale

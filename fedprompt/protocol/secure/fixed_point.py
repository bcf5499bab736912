"""Tensors as whole numbers that add up modulo a power of two, where a mask hides them wholly.

Each tensor has a scale: a power of two which the sum over all devices cannot exceed. So a tiny
change is as exact as a large one, and no sum wraps around.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.formats.prompts import Prompts, Update
from fedprompt.formats.tensorfile import Tensors
from fedprompt.protocol.secure.messages import MAX_DEVICES

_EXPONENTS = range(-100, 120)  # with room in an int8 for the sum of 128

Exponents = tuple[int, ...]  # one for each field

_MASKED = "masked"
_SCALES = "scales"
_ATTEMPT = "attempt"


@dataclass(frozen=True, kw_only=True)
class Field:
    """One tensor of the vector that is masked."""

    name: str
    shape: tuple[int, ...]
    width: int = 3  # bytes of each value
    is_whole: bool = False  # counts below 2**16, which are summed exactly

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def unit(self, scale: int) -> float:
        """What 1 stands for. Each device may round up, which needs room too."""
        return 1.0 if self.is_whole else 2.0**scale / (2 ** (8 * self.width - 1) - MAX_DEVICES)


@dataclass(frozen=True)
class Layout:
    """Where each tensor lies in a vector of uint32, of which only the low bytes are sent."""

    fields: tuple[Field, ...]

    @property
    def size(self) -> int:
        return sum(field.size for field in self.fields)

    @property
    def packed_bytes(self) -> int:
        return sum(field.size * field.width for field in self.fields)

    def exponents(self, tensors: Tensors) -> Exponents:
        """For each tensor, the power of two that its values stay below."""
        found = []
        for field in self.fields:
            largest = 0.0 if field.is_whole else float(np.abs(tensors[field.name]).max(initial=0))
            if not largest < 2.0 ** _EXPONENTS[-1]:
                raise FedPromptError(f"The change to {field.name!r} is too large to be masked.")
            found.append(math.frexp(max(largest, 2.0 ** _EXPONENTS[0]))[1])
        return tuple(found)

    def encode(self, tensors: Tensors, scales: Exponents) -> np.ndarray:
        parts = [
            np.rint(tensors[field.name].ravel() / field.unit(scale))
            for field, scale in zip(self.fields, scales, strict=True)
        ]
        return np.concatenate(parts).astype(np.int32).view(np.uint32)

    def decode(self, vector: np.ndarray, scales: Exponents) -> Tensors:
        tensors = {}
        for (field, part), scale in zip(self._parts(vector), scales, strict=True):
            unused_bits = 32 - 8 * field.width
            signed = (part << np.uint32(unused_bits)).view(np.int32) >> unused_bits
            tensors[field.name] = signed.reshape(field.shape) * np.float64(field.unit(scale))
        return tensors

    def packed(self, vector: np.ndarray) -> np.ndarray:
        """As bytes, the lowest first."""
        rows = vector.astype("<u4").view(np.uint8).reshape(-1, 4)
        return np.concatenate([part[:, : field.width].ravel() for field, part in self._parts(rows)])

    def unpacked(self, packed: np.ndarray) -> np.ndarray:
        rows = np.zeros((self.size, 4), np.uint8)
        start = 0
        for field, part in self._parts(rows):
            end = start + field.size * field.width
            part[:, : field.width] = packed[start:end].reshape(-1, field.width)
            start = end
        return rows.view("<u4").ravel()

    def _parts(self, vector: np.ndarray) -> Iterator[tuple[Field, np.ndarray]]:
        ends = np.cumsum([field.size for field in self.fields])
        return zip(self.fields, np.split(vector, ends[:-1]), strict=True)


def common_scales(exponents: Sequence[Exponents]) -> Exponents:
    """From each device's exponents. Whole numbers only, so that every processor agrees."""
    scales = []
    for column in zip(*exponents, strict=True):
        lowest = min(column)
        total = sum(1 << (exponent - lowest) for exponent in column)
        scales.append(min(lowest + (total - 1).bit_length(), 127))
    return tuple(scales)


@dataclass(frozen=True)
class Masked:
    """One device's masked vector and its attempt's scales. It travels as a plain update does."""

    vector: np.ndarray
    scales: Exponents

    def as_update(self, layout: Layout, start: Prompts, sender: str, attempt: str) -> Update:
        """Its header has no loss and one sample, as the true figures are in the vector."""
        tensors = {
            _MASKED: layout.packed(self.vector),
            _SCALES: np.array(self.scales, np.int8),
            _ATTEMPT: np.frombuffer(bytes.fromhex(attempt), np.uint8),
        }
        return Update.create(start, tensors, sender=sender, samples=1)

    @classmethod
    def from_update(cls, update: Update, layout: Layout, attempt: str) -> Masked:
        tensors = update.tensors
        expected = {
            _MASKED: (np.uint8, (layout.packed_bytes,)),
            _SCALES: (np.int8, (len(layout.fields),)),
            _ATTEMPT: (np.uint8, (len(attempt) // 2,)),
        }
        found = {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()}
        if found != expected or tensors[_ATTEMPT].tobytes().hex() != attempt:
            raise FedPromptError("The update was not masked for this attempt at the round.")
        return cls(layout.unpacked(tensors[_MASKED]), tuple(tensors[_SCALES].tolist()))

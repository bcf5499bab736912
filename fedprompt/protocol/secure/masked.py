"""A masked update as it travels and is stored: in the container of a plain one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.formats.prompts import Prompts, Update
from fedprompt.protocol.secure.fixed_point import Exponents, Layout

_MASKED = "masked"
_SCALES = "scales"
_ATTEMPT = "attempt"


@dataclass(frozen=True)
class Masked:
    """One device's masked vector, and the scales that all devices of the attempt share."""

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

"""The arithmetic of a round."""

from collections.abc import Iterable

import numpy as np

from fedprompt.core.prompts import Update
from fedprompt.core.tensorfile import Tensors


def average(updates: Iterable[Update]) -> Tensors:
    """The mean weighted by sample count. It holds one update at a time, however many there are."""
    sums: Tensors = {}
    samples = 0
    for update in updates:
        samples += update.header.samples
        for name, tensor in update.tensors.items():
            sums[name] = sums.get(name, 0) + update.header.samples * tensor.astype(np.float64)
    return {name: (total / samples).astype(np.float32) for name, total in sums.items()}

"""The arithmetic of a round."""

from collections.abc import Iterable

import numpy as np

from fedprompt.core.prompts import PROTOTYPE_CLASSES, PROTOTYPES, Update
from fedprompt.core.tensorfile import Tensors


def average(updates: Iterable[Update]) -> Tensors:
    """The mean of all but prototypes, weighted by sample count. It holds one update at a time."""
    sums: Tensors = {}
    samples = 0
    for update in updates:
        samples += update.header.samples
        for name in update.tensors.keys() - {PROTOTYPES, PROTOTYPE_CLASSES}:
            weighted = update.header.samples * update.tensors[name].astype(np.float64)
            sums[name] = sums.get(name, 0) + weighted
    return {name: (sums[name] / samples).astype(np.float32) for name in sorted(sums)}

"""The arithmetic of a round."""

from collections.abc import Callable, Iterable

import numpy as np

from fedprompt.core.prompts import PROTOTYPE_CLASSES, PROTOTYPES, Update
from fedprompt.core.tensorfile import Tensors


def average(
    updates: Iterable[Update], weight: Callable[[Update], int] = lambda u: u.header.samples
) -> Tensors:
    """The weighted mean of all but prototypes. It holds one update at a time."""
    sums: Tensors = {}
    total = 0
    for update in updates:
        total += weight(update)
        for name in update.tensors.keys() - {PROTOTYPES, PROTOTYPE_CLASSES}:
            weighted = weight(update) * update.tensors[name].astype(np.float64)
            sums[name] = sums.get(name, 0) + weighted
    return {name: (sums[name] / total).astype(np.float32) for name in sorted(sums)}

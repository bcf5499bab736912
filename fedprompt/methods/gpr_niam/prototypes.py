"""What a device sends in place of its image features."""

import numpy as np

from fedprompt.core.vectors import unit
from fedprompt.formats.prompts import PROTOTYPE_CLASSES, PROTOTYPES
from fedprompt.formats.tensorfile import Tensors

_SMALL_CLASS = 10  # several mixtures of so few images would come close to giving them away
_NOISE = 0.01


def make_prototypes(
    features: np.ndarray,
    labels: np.ndarray,
    *,
    per_class: int,
    min_class_size: int,
    rng: np.random.Generator,
) -> Tensors:
    """Randomly weighted means of each class's unit features."""
    rows, classes = [features[:0]], []
    for label in np.unique(labels):
        own = unit(features[labels == label])
        if len(own) < min_class_size:
            continue
        if len(own) <= _SMALL_CLASS:
            mean = own.mean(axis=0, keepdims=True)
            rows.append(rng.normal(mean, _NOISE * np.abs(mean)))
        else:
            weights = rng.random((per_class, len(own)))
            rows.append(weights / weights.sum(axis=1, keepdims=True) @ own)
        classes += [label] * len(rows[-1])
    return {
        PROTOTYPES: np.concatenate(rows).astype(np.float32),
        PROTOTYPE_CLASSES: np.array(classes, np.int32),
    }

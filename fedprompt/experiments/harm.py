"""Devices that try to spoil a round."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from fedprompt.formats.prompts import Prompts, Update

Harm: TypeAlias = Literal["random", "reversed"]

_CLAIMED_SAMPLES = 1_000_000
_REVERSAL = -10


def harmful(update: Update, start: Prompts, harm: Harm, rng: np.random.Generator) -> Update:
    """Standard normal values, or ten times the honest change backwards. Both claim much data."""
    tensors = update.expanded(start).tensors
    for name in sorted(tensors.keys() & start.tensors.keys()):
        before = start.tensors[name]
        if harm == "random":
            tensors[name] = rng.standard_normal(before.shape, np.float32)
        else:
            tensors[name] = before + _REVERSAL * (tensors[name] - before)
    header = update.header.model_copy(update={"samples": _CLAIMED_SAMPLES})
    return replace(update, header=header, tensors=tensors)

"""Randomness that depends on stated values alone, never on the clock or the process."""

import hashlib
import json
from collections.abc import Iterator

import numpy as np


def stable_hash(*parts: int | str) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:8], "big")


def seeded_rng(*parts: int | str) -> np.random.Generator:
    return np.random.default_rng(stable_hash(*parts))


def shuffled_batches(count: int, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Endless passes over `count` rows, each in near-equal batches of at most `size`."""
    while True:
        yield from np.array_split(rng.permutation(count), -(-count // size))

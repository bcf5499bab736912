"""Identity-balanced batches."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from fedprompt.data.crops import by_person
from fedprompt.data.labelled import L


def balanced_batches(
    crops: Sequence[L], people_per_batch: int, crops_per_person: int, rng: np.random.Generator
) -> Iterator[list[L]]:
    """Endless batches of distinct people. Nobody returns until a pass over them ends."""
    groups = list(by_person(crops).values())
    size = min(people_per_batch, len(groups))
    while True:
        order = rng.permutation(len(groups))
        for start in range(0, len(order) - size + 1, size):
            chosen = (groups[index] for index in order[start : start + size])
            yield [crop for own in chosen for crop in _across_cameras(own, crops_per_person, rng)]


def _across_cameras(crops: Sequence[L], count: int, rng: np.random.Generator) -> list[L]:
    """Take one crop from each camera in turn, repeating crops only when they run out."""
    cameras = defaultdict(list)
    for index in rng.permutation(len(crops)):
        cameras[crops[index].viewpoint].append(crops[index])
    turns = itertools.zip_longest(*cameras.values())
    interleaved = [crop for turn in turns for crop in turn if crop is not None]
    return list(itertools.islice(itertools.cycle(interleaved), count))

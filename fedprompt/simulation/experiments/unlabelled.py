"""Labelled crops reduced to what a tracker would give."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fedprompt.core.prompts import Prompts
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.vectors import unit
from fedprompt.data.crops import Crop, Crops, by_person
from fedprompt.data.tracks import MAX_TRACKS, Track, TrackCrop, people_in
from fedprompt.edge_runtime import Embedder
from fedprompt.identity.limits import FIRST_CROPS

_BROKEN_SHARE = 0.5  # of the passes that have two crops or more
_AT_ONE_TIME = 3  # people


class Tracked:
    """People pass in a random order. Nothing says that two tracks show one of them."""

    def __init__(self, crops: Crops, model: Embedder, seed: int) -> None:
        rng, people = seeded_rng(seed, "tracks"), list(by_person(crops).values())
        self._model = model
        self._fragments: list[tuple[int, list[Crop]]] = []  # when its person came, and its crops
        for turn, index in enumerate(rng.permutation(len(people))):
            self._fragments += [(turn, own) for own in _fragments_of(people[index], rng)]
        del self._fragments[:-MAX_TRACKS]

    def __call__(self, start: Prompts) -> Sequence[TrackCrop]:
        return people_in(self.tracks(self._model.trying(start)), start.header.round)

    def tracks(self, embed: Embedder) -> list[Track]:
        vectors = iter(embed(crop.open() for _, own in self._fragments for crop in own))
        present: dict[tuple[int, str], list[tuple[int, int]]] = defaultdict(list)
        tracks = []
        for key, (turn, crops) in enumerate(self._fragments):
            camera = crops[0].viewpoint
            earlier = present[turn // _AT_ONE_TIME, camera]
            tracks.append(
                Track(
                    key=key,
                    camera=camera,
                    beside=frozenset(other for other, its_turn in earlier if its_turn != turn),
                    crops=[crop.open for crop in crops],
                    vector=unit(np.mean([next(vectors) for _ in crops], axis=0)),
                )
            )
            earlier.append((key, turn))
        return tracks


def _fragments_of(person: Crops, rng: np.random.Generator) -> list[list[Crop]]:
    passes, fragments = defaultdict(list), []
    for crop in person:
        passes[crop.viewpoint].append(crop)
    for own in passes.values():
        is_broken = len(own) > 1 and rng.random() < _BROKEN_SHARE
        cut = int(rng.integers(1, len(own))) if is_broken else len(own)
        fragments += [part[:FIRST_CROPS] for part in (own[:cut], own[cut:]) if part]
    return fragments

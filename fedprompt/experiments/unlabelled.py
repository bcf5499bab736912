"""Labelled crops reduced to what a tracker would give, and handed to a gallery as on a device."""

import tempfile
import weakref
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedprompt.core.progress import Cancelled, never, with_progress
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.crops import Crop, Crops, by_person
from fedprompt.data.tracks import SettledPerson, Track, TrackCrop, crops_to_tune_on
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.learning.tracks import Tracks
from fedprompt.formats.prompts import Prompts
from fedprompt.protocol.tracks import FIRST_CROPS

_BROKEN_SHARE = 0.5  # of the passes that have two crops or more
_AT_ONE_TIME = 3  # people
_TURN_S = 30.0  # from one group on a camera to the next
_PASS_S = 10.0
_MAX_TRACKS = 1000  # as every round identifies them all anew


@dataclass(frozen=True)
class _Fragment:
    """A track, which is all or half of a pass."""

    crops: list[Crop]
    start: float
    end: float


class Tracked:
    """Each camera sees the people in an order of its own, so time says nothing across cameras."""

    def __init__(self, crops: Crops, model: Embedder, seed: int) -> None:
        rng = seeded_rng(seed, "tracks")
        self._model = model
        people = list(by_person(crops).values())
        passes = defaultdict(list)  # by camera
        count = 0
        for index in rng.permutation(len(people)):
            own = {camera: _cut(seen, rng) for camera, seen in _by_camera(people[index]).items()}
            if (count := count + sum(map(len, own.values()))) > _MAX_TRACKS:
                break
            for camera, parts in own.items():
                passes[camera].append(parts)
        self._fragments = [one for own in passes.values() for one in _timed(own, rng)]
        self._fragments.sort(key=lambda fragment: fragment.end)

    def __call__(self, start: Prompts, cancelled: Cancelled = never) -> Sequence[TrackCrop]:
        folder = tempfile.TemporaryDirectory(prefix="fedprompt-tracks-")
        gallery = Gallery(self._model.trying(start), Path(folder.name, "gallery.sqlite"))
        for one in with_progress(self._fragments, "Tracks identified", cancelled):
            images = [crop.open() for crop in one.crops]
            gallery.identify(images, one.crops[0].camera or "all", start=one.start, end=one.end)
        gallery.settle()
        tracks = Tracks(gallery)
        weakref.finalize(tracks, folder.cleanup)  # the crops are read while it tunes
        people = [_renumbered(person, n) for n, person in enumerate(tracks.people().values())]
        return crops_to_tune_on(people, start.header.round)


def _renumbered(person: SettledPerson, number: int) -> SettledPerson:
    """A gallery draws its keys at random. They become labels, which must follow from the seed."""
    drawn = {number * _MAX_TRACKS + place: track.key for place, track in enumerate(person)}

    def with_key(track: Track, key: int) -> Track:
        return replace(track, key=key, certainty=lambda other: track.certainty(drawn[other]))

    return list(map(with_key, person, drawn))


def _by_camera(person: Crops) -> dict[str | None, list[Crop]]:
    passes = defaultdict(list)
    for crop in person:
        passes[crop.camera].append(crop)
    return passes


def _cut(crops: list[Crop], rng: np.random.Generator) -> list[list[Crop]]:
    is_broken = len(crops) > 1 and rng.random() < _BROKEN_SHARE
    cut = int(rng.integers(1, len(crops))) if is_broken else len(crops)
    return [part[:FIRST_CROPS] for part in (crops[:cut], crops[cut:]) if part]


def _timed(passes: list[list[list[Crop]]], rng: np.random.Generator) -> list[_Fragment]:
    fragments = []
    for turn, index in enumerate(rng.permutation(len(passes))):
        began = _TURN_S * (turn // _AT_ONE_TIME + 1) + rng.uniform(0, 1)
        length = _PASS_S / len(passes[index])
        for place, crops in enumerate(passes[index]):
            start = began + place * length
            fragments.append(_Fragment(crops, start, start + 0.9 * length))
    return fragments

"""Learning without labels: a gallery's settled people as crops to tune on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import TypeAlias

import numpy as np
from PIL import Image

from fedprompt.core.seeding import seeded_rng, stable_hash
from fedprompt.data.batches import restyle

MAX_TRACKS = 10_000  # the newest, that a device tunes on

_ENOUGH_MATCHED = 32  # people

_MARGIN = 0.05  # in cosine, by which a match must lead the next candidate


@dataclass(frozen=True, kw_only=True, eq=False)
class Track:
    """One of a person's tracks. Of another device's there is only a proxy, and no crop."""

    key: int
    camera: str
    certainty: Callable[[int], float]  # that it shows the same person as the track with this key
    crops: Sequence[Callable[[], Image.Image]] = ()
    proxy: np.ndarray | None = None  # its feature less its camera's mean, at any scale
    vector: np.ndarray | None = None  # of a track with crops, standardised by its camera
    is_corrected: bool = False  # a user has said who its person is, or is not


SettledPerson: TypeAlias = Sequence[Track]


@dataclass(frozen=True)
class TrackCrop:
    """A crop whose label is a settled person."""

    load: Callable[[], Image.Image]
    label: str
    camera: str
    style: int | None = None  # a seed: then it stands in for a camera that is not there
    proxies: Sequence[np.ndarray] = field(default=(), compare=False)  # of the same person

    @property
    def viewpoint(self) -> str:
        return self.camera if self.style is None else f"{self.camera}/restyled"

    def open(self) -> Image.Image:
        image = self.load()
        return image if self.style is None else restyle(image, seeded_rng("style", self.style))


def crops_to_tune_on(people: Sequence[SettledPerson], seed: int) -> list[TrackCrop]:
    """Tracks take part by their certainty, drawn anew for each `seed`, or by a mutual match.

    People whom two cameras saw teach most, so the rest only make up the number.
    """
    rng = seeded_rng("tracks", seed)
    drawn = [_drawn(person, rng) for person in people]
    left_out = [
        [track]
        for person, own in zip(people, drawn, strict=True)
        for track in person
        if track.crops and track not in own
    ]
    joined = _joined([*map(_one_per_camera, drawn), *left_out])
    matched = [person for person in joined if len(person) > 1]
    taken = {track for person in matched for track in person}
    single = [person for person in drawn if taken.isdisjoint(person)]
    crops = [crop for person in matched for crop in _crops(person)]
    for person in single if len(matched) < _ENOUGH_MATCHED else ():
        plain = _crops(person)
        crops += plain
        crops += [
            replace(crop, style=stable_hash(seed, crop.label, index))
            for index, crop in enumerate(plain)
        ]
    return crops


def _drawn(person: SettledPerson, rng: np.random.Generator) -> SettledPerson:
    """Any one track with crops, then each other with the probability that it is the same person."""
    shuffled = [person[index] for index in rng.permutation(len(person))]
    anchor = next(track for track in shuffled if track.crops)
    others = [t for t in shuffled if t is not anchor and rng.random() < t.certainty(anchor.key)]
    return [anchor, *others]


def _one_per_camera(person: SettledPerson) -> SettledPerson:
    """The first of each. Where appearance is weak, a gallery joins strangers within one camera."""
    return list({track.camera: track for track in reversed(person)}.values())


def _joined(people: Sequence[SettledPerson]) -> list[SettledPerson]:
    """An id must be safe to act on, so a gallery leaves many links that would teach unmade."""
    person_of = {track: tuple(person) for person in people for track in person}
    tracks = [track for track in person_of if track.vector is not None]
    vectors = np.array([track.vector for track in tracks])
    for first, second in mutual_matches(vectors, np.array([track.camera for track in tracks])):
        one, other = person_of[tracks[first]], person_of[tracks[second]]
        if _may_join(one, other):
            person_of |= dict.fromkeys(one + other, one + other)
    return list(dict.fromkeys(person_of.values()))


def _may_join(one: SettledPerson, other: SettledPerson) -> bool:
    if all(any(track.is_corrected for track in person) for person in (one, other)):
        return False
    return {track.camera for track in one}.isdisjoint(track.camera for track in other)


def _crops(person: SettledPerson) -> list[TrackCrop]:
    label = str(min(track.key for track in person))
    proxies = [track.proxy for track in person if track.proxy is not None]
    return [
        TrackCrop(load, label, track.camera, proxies=proxies)
        for track in sorted(person, key=lambda track: track.key)
        for load in track.crops
    ]


def mutual_matches(vectors: np.ndarray, cameras: np.ndarray) -> list[tuple[int, int]]:
    """Rows that are each other's clear first choice between two cameras, the most alike first."""
    sides = [np.flatnonzero(cameras == camera) for camera in np.unique(cameras)]
    found = []
    for rows, columns in combinations(sides, 2):
        if min(len(rows), len(columns)) < 2:
            continue  # a choice among one says nothing
        cosines = vectors[rows] @ vectors[columns].T
        runners_up = np.maximum(np.sort(cosines, 1)[:, -2:-1], np.sort(cosines, 0)[-2:-1])
        for row, column in np.argwhere(cosines > runners_up + _MARGIN):
            found.append((-cosines[row, column], int(rows[row]), int(columns[column])))
    return [(first, second) for _, first, second in sorted(found)]

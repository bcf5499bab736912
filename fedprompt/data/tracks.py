"""Learning without labels: a gallery's settled people as crops to tune on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
from PIL import Image

from fedprompt.core.seeding import seeded_rng, stable_hash
from fedprompt.data.augment import restyle

MAX_TRACKS = 1000  # the newest, that a device tunes on

_ENOUGH_MATCHED = 32  # people


@dataclass(frozen=True, kw_only=True, eq=False)
class Track:
    """One of a person's tracks. Of another device's there is only a proxy, and no crop."""

    key: int
    camera: str
    certainty: Callable[[int], float]  # that it shows the same person as the track with this key
    crops: Sequence[Callable[[], Image.Image]] = ()
    proxy: np.ndarray | None = None  # its feature less its camera's mean, at any scale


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
    """Tracks take part by their certainty, drawn anew for each `seed`.

    People whom two cameras saw teach most, so the rest only make up the number.
    """
    rng = seeded_rng("tracks", seed)
    drawn = [_drawn(person, rng) for person in people]
    matched = [person for person in drawn if _cameras_of(person) > 1]
    single = [person for person in drawn if _cameras_of(person) == 1]
    crops = [crop for person in matched for crop in _crops(person)]
    for person in single if len(matched) < _ENOUGH_MATCHED else ():
        plain = _crops(person)
        crops += plain
        crops += [
            replace(crop, style=stable_hash(seed, crop.label, index))
            for index, crop in enumerate(plain)
        ]
    return crops


def _cameras_of(person: SettledPerson) -> int:
    return len({track.camera for track in person})


def _drawn(person: SettledPerson, rng: np.random.Generator) -> SettledPerson:
    """Any one track with crops, and each other with the probability that it is the same person."""
    with_crops = [track for track in person if track.crops]
    anchor = with_crops[int(rng.integers(len(with_crops)))]
    return [t for t in person if t is anchor or rng.random() < t.certainty(anchor.key)]


def _crops(person: SettledPerson) -> list[TrackCrop]:
    label = str(min(track.key for track in person))
    proxies = [track.proxy for track in person if track.proxy is not None]
    return [
        TrackCrop(load, label, track.camera, proxies=proxies)
        for track in person
        for load in track.crops
    ]

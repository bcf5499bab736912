"""Learning without labels: from a tracker's tracks to people to tune on."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from fedprompt.core.seeding import seeded_rng, stable_hash
from fedprompt.core.standardising import standardised_by_camera
from fedprompt.core.vectors import unit
from fedprompt.data.augment import restyle

MAX_TRACKS = 1000  # the newest, that a device tunes on

_SAME_CAMERA_COSINE = 0.7
_MARGIN = 0.05  # by which a match across cameras must lead the next candidate
_ENOUGH_MATCHED = 32


@dataclass(frozen=True, kw_only=True, eq=False)
class Track:
    key: int
    camera: str
    beside: frozenset[int]  # keys of tracks seen at the same time, which are other people
    crops: Sequence[Callable[[], Image.Image]]
    vector: np.ndarray  # the mean of its crops' embeddings, not standardised


@dataclass(frozen=True)
class TrackCrop:
    load: Callable[[], Image.Image]
    label: str
    camera: str
    style: int | None = None  # a seed: then it stands in for a camera that is not there

    @property
    def viewpoint(self) -> str:
        return self.camera if self.style is None else f"{self.camera}/restyled"

    def open(self) -> Image.Image:
        image = self.load()
        return image if self.style is None else restyle(image, seeded_rng("style", self.style))


def people_in(tracks: Sequence[Track], seed: int) -> list[TrackCrop]:
    """Those seen by two cameras teach most, so the rest only make up the number."""
    people = link(tracks)
    matched = [own for own in people if len({track.camera for track in own}) > 1]
    single = [own for own in people if len({track.camera for track in own}) == 1]
    crops = [crop for own in matched for crop in _crops(own)]
    for own in single if len(matched) < _ENOUGH_MATCHED else ():
        plain = _crops(own)
        crops += plain + [
            TrackCrop(crop.load, crop.label, crop.camera, stable_hash(seed, crop.label, index))
            for index, crop in enumerate(plain)
        ]
    return crops


def link(tracks: Sequence[Track]) -> list[list[Track]]:
    """Join one person's fragments within each camera, then confident matches across cameras."""
    if not tracks:
        return []
    cameras = np.unique([track.camera for track in tracks], return_inverse=True)[1]
    vectors = standardised_by_camera(np.stack([track.vector for track in tracks]), cameras)
    groups = _Groups(tracks)
    within = np.triu(cameras[:, None] == cameras[None], 1) * (vectors @ vectors.T)
    pairs = np.argwhere(within > _SAME_CAMERA_COSINE)
    for first, second in pairs[np.argsort(-within[tuple(pairs.T)], kind="stable")]:
        groups.join(first, second)

    fragments = groups.members()
    prototypes = unit(np.stack([vectors[rows].mean(0) for rows in fragments]))
    firsts = [rows[0] for rows in fragments]
    for first, second in _mutual_matches(prototypes, cameras[firsts]):
        groups.join(firsts[first], firsts[second])
    return [[tracks[row] for row in rows] for rows in groups.members()]


def _mutual_matches(prototypes: np.ndarray, cameras: np.ndarray) -> list[tuple[int, int]]:
    """Pairs that are each other's clear first choice between two cameras, the likeliest first."""
    found, sides = [], [np.flatnonzero(cameras == camera) for camera in np.unique(cameras)]
    for position, rows in enumerate(sides):
        for columns in sides[:position]:
            if min(len(rows), len(columns)) < 2:
                continue  # a choice among one says nothing
            cosines = prototypes[rows] @ prototypes[columns].T
            seconds = np.sort(cosines, 1)[:, -2:-1], np.sort(cosines, 0)[-2:-1]
            for row, column in np.argwhere(cosines > np.maximum(*seconds) + _MARGIN):
                found.append((-cosines[row, column], rows[row], columns[column]))
    return [(first, second) for _, first, second in sorted(found)]


class _Groups:
    """Sets of tracks that never hold two which were seen together."""

    def __init__(self, tracks: Sequence[Track]) -> None:
        rows = {track.key: row for row, track in enumerate(tracks)}
        self._group = np.arange(len(tracks))
        self._apart = np.zeros((len(tracks), len(tracks)), bool)
        for row, track in enumerate(tracks):
            self._apart[row, [rows[key] for key in track.beside if key in rows]] = True
        self._apart |= self._apart.T

    def join(self, first: int, second: int) -> None:
        ours, theirs = self._group[first], self._group[second]
        if ours != theirs and not self._apart[ours, theirs]:
            self._group[self._group == theirs] = ours
            self._apart[ours] |= self._apart[theirs]
            self._apart[:, ours] = self._apart[ours]

    def members(self) -> list[list[int]]:
        found = defaultdict(list)
        for row, group in enumerate(self._group):
            found[group].append(row)
        return list(found.values())


def _crops(person: Sequence[Track]) -> list[TrackCrop]:
    label = str(person[0].key)
    return [TrackCrop(load, label, track.camera) for track in person for load in track.crops]

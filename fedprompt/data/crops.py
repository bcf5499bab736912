"""Labelled images, crops of people, data sets of them, and their identity-disjoint splits."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias, TypeVar

from PIL import Image

from fedprompt.core.errors import BrokenImageError, FedPromptError
from fedprompt.core.images import open_image
from fedprompt.core.progress import with_progress
from fedprompt.core.seeding import stable_hash

log = logging.getLogger(__name__)


class Labelled(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def viewpoint(self) -> str:
        """Its camera, or its domain."""

    def open(self) -> Image.Image: ...


L = TypeVar("L", bound=Labelled)


def readable(items: Sequence[L]) -> list[L]:
    """Decode every image once; name the broken ones and leave them out."""
    kept = []
    said = set()
    for item in with_progress(items, "Checking images"):
        try:
            item.open()
            kept.append(item)
        except BrokenImageError as error:
            if str(error) not in said:
                log.warning("%s. Skipped.", error)
            said.add(str(error))
    return kept


@dataclass(frozen=True)
class Crop:
    path: Path
    person: str
    camera: str | None  # None when the data does not say
    box: tuple[int, int, int, int] | None = None  # left, top, right, bottom, if `path` is a frame

    @property
    def label(self) -> str:
        return self.person

    @property
    def viewpoint(self) -> str:
        """The camera. Without one, a crop counts as a camera of its own."""
        return f"{self.path}{self.box}" if self.camera is None else self.camera

    def open(self) -> Image.Image:
        image = open_image(self.path)
        if self.box is None:
            return image
        left, top = max(self.box[0], 0), max(self.box[1], 0)
        right, bottom = min(self.box[2], image.width), min(self.box[3], image.height)
        if right <= left or bottom <= top:
            raise BrokenImageError(f"The box {self.box} lies outside {self.path}")
        return image.crop((left, top, right, bottom))


Crops: TypeAlias = Sequence[Crop]


@dataclass(frozen=True)
class Trial:
    """One search: each query against the gallery."""

    query: Crops
    gallery: Crops


@dataclass(frozen=True, kw_only=True)
class Dataset:
    root: Path
    layout: str
    train: Crops
    trials: Sequence[Trial]  # scored together; none of their people is in `train`

    @property
    def test(self) -> Crops:
        sides = (side for trial in self.trials for side in (trial.query, trial.gallery))
        return list(dict.fromkeys(crop for side in sides for crop in side))

    @property
    def names_cameras(self) -> bool:
        return all(crop.camera is not None for crop in self.test)


def by_person(crops: Iterable[L]) -> dict[str, list[L]]:
    """Group crops, with people in sorted order."""
    groups = defaultdict(list)
    for crop in crops:
        groups[crop.label].append(crop)
    return dict(sorted(groups.items()))


def crosses_cameras(crops: Crops) -> bool:
    """Whether anyone was seen from two viewpoints."""
    return any(len({crop.viewpoint for crop in own}) > 1 for own in by_person(crops).values())


@dataclass(frozen=True, kw_only=True)
class Split:
    holdout: float = 0.5  # the share of people kept out of tuning, for scoring
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.holdout <= 1:
            raise FedPromptError(f"The holdout is {self.holdout}. Give a share from 0 to 1.")

    def report_unused(self, root: Path) -> None:
        """For data that brings its own split."""
        if self != Split():
            log.warning("%s has its own split, so a holdout or split seed has no effect.", root)

    def apply(self, crops: Crops) -> tuple[list[Crop], list[Crop]]:
        """Return the training crops and the held-out ones."""
        # Ordered by hash, not shuffled: adding a person moves at most one other across the line.
        people = sorted({crop.person for crop in crops}, key=lambda p: stable_hash(self.seed, p))
        held_out = set(people[int(len(people) * (1 - self.holdout) + 1e-9) :])
        return (
            [crop for crop in crops if crop.person not in held_out],
            [crop for crop in crops if crop.person in held_out],
        )


def all_against_all(crops: Crops) -> list[Trial]:
    return [Trial(crops, crops)]


def camera_against_camera(crops: Crops) -> list[Trial]:
    """The protocol of two-camera data sets: search each camera from the other."""
    first = min((crop.viewpoint for crop in crops), default=None)
    one = [crop for crop in crops if crop.viewpoint == first]
    other = [crop for crop in crops if crop.viewpoint != first]
    return [Trial(one, other), Trial(other, one)]

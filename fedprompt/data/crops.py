"""Labelled crops, and data sets of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from PIL import Image

from fedprompt.core.errors import BrokenImageError
from fedprompt.core.images import open_image
from fedprompt.data.labelled import L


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

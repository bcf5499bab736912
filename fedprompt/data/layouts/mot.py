"""MOTChallenge sequences: frames, with a ground-truth file of boxes."""

import math
import re
from pathlib import Path

from fedprompt.core.images import images_in, subfolders
from fedprompt.data.crops import Crop, Dataset, by_person
from fedprompt.data.layouts.reading import Layout
from fedprompt.data.mot_rows import read_people
from fedprompt.data.splits import Split, all_against_all

_CROPS_PER_TRACK = 16  # neighbouring frames are near copies
_MIN_VISIBILITY = 0.5


def _sequences(root: Path) -> list[Path]:
    """The sequence at `root` or those in it, with one of MOT17's three copies of each."""
    found: dict[str, Path] = {}
    for folder in (root, *subfolders(root)):
        if (folder / "gt" / "gt.txt").is_file() and (folder / "img1").is_dir():
            found.setdefault(_sequence_name(folder), folder)
    return list(found.values())


def _sequence_name(folder: Path) -> str:
    return re.sub(r"-(DPM|FRCNN|SDP)$", "", folder.resolve().name)


def _read(root: Path, split: Split) -> Dataset:
    train, test = split.apply([crop for folder in _sequences(root) for crop in _crops(folder)])
    return Dataset(root=root, layout="MOTChallenge", train=train, trials=all_against_all(test))


def _crops(sequence: Path) -> list[Crop]:
    """A sequence is one camera, so the two halves of each track stand in for two."""
    frames = {
        int(path.stem): path for path in images_in(sequence / "img1") if path.stem.isdecimal()
    }
    name, boxes = _sequence_name(sequence), []
    for frame, track, left, top, width, height in sorted(_rows(sequence / "gt" / "gt.txt")):
        path = frames.get(frame, sequence / "img1" / f"{frame:06}.jpg")
        box = (left - 1, top - 1, left - 1 + width, top - 1 + height)  # pixels count from 1
        boxes.append(Crop(path, f"{name}/{track}", None, box))
    crops = []
    for own in by_person(boxes).values():
        kept = own[:: math.ceil(len(own) / _CROPS_PER_TRACK)]
        for index, crop in enumerate(kept):
            half = "early" if index < len(kept) / 2 else "late"
            crops.append(Crop(crop.path, crop.person, f"{name}/{half}", crop.box))
    return crops


def _rows(path: Path) -> list[tuple[int, ...]]:
    """Frame, track and box of each visible pedestrian."""
    visible = (row for row in read_people(path) if not 0 <= row.visibility < _MIN_VISIBILITY)
    return [tuple(round(value) for value in row[:6]) for row in visible]


MOT = Layout(lambda root: bool(_sequences(root)), _read)

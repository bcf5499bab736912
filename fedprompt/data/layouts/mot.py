"""MOTChallenge sequences: frames, with a ground-truth file of boxes."""

import math
import re
from pathlib import Path

from fedprompt.core.errors import FedPromptError
from fedprompt.core.images import images_in, subfolders
from fedprompt.core.textfiles import numbered_lines
from fedprompt.data.crops import Crop, Dataset, by_person
from fedprompt.data.layouts.reading import Layout
from fedprompt.data.splits import Split, all_against_all

_CROPS_PER_TRACK = 16  # neighbouring frames are near copies
_MIN_VISIBILITY = 0.5
_PEDESTRIAN = 1
_COLUMNS_WITH_CLASS = 9  # MOT15 has ten, ending in world coordinates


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
    rows = []
    for position, (number, line) in enumerate(numbered_lines(path)):
        if line.startswith("#") or (position == 0 and "frame" in line.lower()):
            continue
        try:
            values = [float(field) for field in _fields(line)]
            row = tuple(round(values[column]) for column in range(6))
        except (ValueError, IndexError, OverflowError) as error:
            raise FedPromptError(
                f"{path}, line {number}, is not a row of numbers: {line[:60]!r}. "
                "Write frame,id,left,top,width,height,flag,class,visibility."
            ) from error
        ignored = len(values) > 6 and values[6] == 0
        if len(values) == _COLUMNS_WITH_CLASS:  # -1 stands for unknown
            ignored |= values[7] not in (_PEDESTRIAN, -1) or 0 <= values[8] < _MIN_VISIBILITY
        if not ignored:
            rows.append(row)
    return rows


def _fields(line: str) -> list[str]:
    line = line.replace('"', "")
    if ";" in line or "\t" in line:  # then a comma can only be a decimal mark
        line = line.replace(",", ".")
    return re.split(r"\s*[,;]\s*|\s+", line.rstrip(",; \t"))


MOT = Layout(lambda root: bool(_sequences(root)), _read)

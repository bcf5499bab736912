"""MOT text: a box on each line, as detectors, trackers and spreadsheets write it."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from fedprompt.core.errors import FedPromptError
from fedprompt.core.textfiles import numbered_lines

_COLUMNS_WITH_CLASS = 9  # MOT15 has ten, ending in world coordinates
_UNKNOWN = -1
_REMEDY = "Write frame,id,left,top,width,height,score."
_CORNERS = re.compile(r"x_?2|x_?max|right|centre|center|\bcx\b")


class Row(NamedTuple):
    frame: int
    track: int  # -1 for a detection
    left: float  # pixels count from 1
    top: float
    width: float
    height: float
    score: float  # -1 for unknown, as below
    kind: float
    visibility: float


def read_people(path: Path) -> list[Row]:
    """Without the boxes that are flagged 0, or are of another class."""
    rows: list[Row] = []
    stray: FedPromptError | None = None  # a title, if a header follows it
    for number, line in numbered_lines(path):
        place = f"{path}, line {number},"
        if line.startswith("#"):
            continue
        if row := _parse(line):
            if stray:
                raise stray
            rows.append(row)
        elif not rows and "frame" in line.lower():
            stray = None
            if _CORNERS.search(line.lower()):
                raise FedPromptError(f"{place} names corners or centres of boxes. {_REMEDY}")
        else:
            stray = stray or FedPromptError(
                f"{place} is not a row of numbers: {line[:60]!r}. {_REMEDY}"
            )
    if stray:
        raise stray
    person = 0 if any(row.kind == 0 for row in rows) else 1  # as COCO counts, or MOTChallenge
    return [row for row in rows if row.score != 0 and row.kind in (person, _UNKNOWN)]


def _parse(line: str) -> Row | None:
    line = re.sub(r'"(-?\d+),(\d+)"', r"\1.\2", line).replace('"', "").replace("\u2212", "-")
    if ";" in line or "\t" in line:  # then a comma can only be a decimal mark
        line = line.replace(",", ".")
    try:
        values = [float(field) for field in re.split(r"\s*[,;]\s*|\s+", line.rstrip(",; \t"))]
    except ValueError:
        return None
    if len(values) < 6 or not all(math.isfinite(value) for value in values[:7]):
        return None
    rest = values[6:] if len(values) == _COLUMNS_WITH_CLASS else values[6:7]
    score, kind, visibility = [*rest, *[_UNKNOWN] * 3][:3]
    left, top, width, height = values[2:6]
    return Row(
        round(values[0]), round(values[1]), left, top, width, height, score, kind, visibility
    )

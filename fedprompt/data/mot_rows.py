"""MOT text: a box on each line, as detectors, trackers and spreadsheets write it."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fedprompt.core.errors import FedPromptError
from fedprompt.core.textfiles import numbered_lines

_COLUMNS_WITH_CLASS = (8, 9)  # MOT15 has ten, ending in world coordinates
UNKNOWN = -1
_LARGEST = 1e15
_REMEDY = "Write frame,id,left,top,width,height,score."
_CORNERS = re.compile(r"x_?2|x_?max|right|centre|center|\bcx\b")


_USUAL_ORDER = re.compile(
    r"[, ]".join(
        f"[^,]*({name})[^,]*" for name in ("frame", "id|track", "left|x", "top|y", "w", "h")
    )
)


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
    rows = list(each_row(path))
    person = person_class(row.kind for row in rows)
    return [row for row in rows if row.score != 0 and row.kind in (person, UNKNOWN)]


def person_class(kinds: Iterable[float]) -> int:
    """As COCO counts, or MOTChallenge."""
    return 0 if 0 in kinds else 1


def each_row(path: Path) -> Iterator[Row]:
    """In the file's order, without holding it in memory."""
    columns = 0
    stray: FedPromptError | None = None  # a title, if a header follows it
    for number, line in numbered_lines(path):
        place = f"{path}, line {number},"
        if values := _numbers(line):
            if stray:
                raise stray
            if len(values) != (columns := columns or len(values)):
                raise FedPromptError(
                    f"{place} has {len(values)} columns, and the first row {columns}. "
                    f"{_REMEDY[:-1]}, without thousands separators."
                )
            if max(map(abs, [values[0], *values[2:6]])) > _LARGEST:
                raise FedPromptError(f"{place} has a number too large for video. {_REMEDY}")
            yield _row(values)
        elif not columns and "frame" in line.lower() and len(re.split(r"[,;\s]+", line)) >= 6:
            stray = None
            _check_header(line, place)
        elif not line.startswith("#"):
            stray = stray or FedPromptError(
                f"{place} is not a row of numbers: {line[:60]!r}. {_REMEDY}"
            )
    if stray:
        raise stray


def _check_header(line: str, place: str) -> None:
    names = line.lower().lstrip("# ")
    if line.startswith("#") and not re.search("[,;\t]", names):
        return  # a comment
    if _CORNERS.search(names):
        raise FedPromptError(f"{place} names corners or centres of boxes. {_REMEDY}")
    if not _USUAL_ORDER.match(re.sub(r"\s*[,;\t]\s*", ",", names.replace('"', ""))):
        raise FedPromptError(f"{place} names columns in another order. {_REMEDY}")


def _numbers(line: str) -> list[float] | None:
    try:
        values = list(map(float, line.split(",")))  # the usual form, which is much quicker
    except ValueError:
        values = _numbers_in_any_form(line)
    return values if len(values) >= 6 and all(map(math.isfinite, values[:7])) else None


def _numbers_in_any_form(line: str) -> list[float]:
    line = re.sub(r'"(-?\d+),(\d+)"', r"\1.\2", line).replace('"', "").replace("\u2212", "-")
    if ";" in line or "\t" in line:  # then a comma can only be a decimal mark
        line = line.replace(",", ".")
    try:
        return [float(field) for field in re.split(r"\s*[,;]\s*|\s+", line.rstrip(",; \t"))]
    except ValueError:
        return []


def _row(values: list[float]) -> Row:
    rest = values[6:] if len(values) in _COLUMNS_WITH_CLASS else values[6:7]
    score, kind, visibility = [*rest, *[UNKNOWN] * 3][:3]
    left, top, width, height = values[2:6]
    return Row(
        round(values[0]), round(values[1]), left, top, width, height, score, kind, visibility
    )

"""Tables for spreadsheets and terminals."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def as_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """Encode rows as UTF-8 with Excel's mark. Text that would run as a formula stays text."""
    stream = io.StringIO()
    csv.writer(stream).writerows([_as_text(cell) for cell in row] for row in rows)
    return stream.getvalue().encode("utf-8-sig", "backslashreplace")


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Lay rows out for a terminal, which a device's words in a cell must not steer."""
    rows = [[_CONTROL.sub("?", cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell

"""Help texts and docstrings as Markdown."""

import json
import re
from pathlib import Path

# What is already code, and then flags, URLs, assignments and names in capitals.
_CODE = re.compile(
    r"`[^`]*`|(?<![\w-])--[a-z][a-z-]*|\S+(?:://|=)(?:\S*[^\s.,;])?|\b[A-Z]+_[A-Z_]+"
)
_NO_REAL_LIMIT = 2**62


def prose(text):
    return _CODE.sub(lambda found: f"`{found[0].strip('`')}`", text)


def required(text, name):
    assert text, f"{name} has no help text or docstring. Write one."
    return text


def table(header, rows):
    rows = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def as_toml(value):
    return json.dumps(value.as_posix() if isinstance(value, Path) else value)


def default_and_meaning(default, text):
    """Where a default is no plain value, the text ends by saying it."""
    said = re.fullmatch(r"(?:(.*) )?Default: (.*)\.", " ".join(text.split()))
    return (prose(said[2]), prose(said[1] or "")) if said else (default, prose(text))


def bounds(least=None, most=None, above=None, below=None):
    given = {"from": least, "above": above, "up to": most, "below": below}
    shown = {
        word: f"{value:,}".removesuffix(".0")
        for word, value in given.items()
        if value is not None and value < _NO_REAL_LIMIT
    }
    if shown.keys() == {"from", "up to"}:
        return " to ".join(shown.values())
    return ", ".join(f"{word} {value}" for word, value in shown.items())

"""Class names and class priors, as users type them."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from fedprompt.core.errors import FedPromptError, brief_list
from fedprompt.core.textfiles import numbered_lines

MAX_CLASSES = 10_000
_MAX_NAME_LENGTH = 200


def class_key(name: str) -> str:
    """Letter case, and spaces against underscores, do not tell classes apart."""
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


def checked_classes(names: Iterable[str], source: object) -> list[str]:
    found: dict[str, str] = {}
    for name in (" ".join(unicodedata.normalize("NFC", name).split()) for name in names):
        if not class_key(name) or len(name) > _MAX_NAME_LENGTH or not name.isprintable():
            raise FedPromptError(
                f"{source} has the class name {name[:40]!r}. "
                f"Give 1 to {_MAX_NAME_LENGTH} printable characters."
            )
        if class_key(name) in found:
            raise FedPromptError(
                f"{source} names one class twice: {found[class_key(name)]!r} and {name!r}. "
                "Keep one."
            )
        found[class_key(name)] = name
    if not 2 <= len(found) <= MAX_CLASSES:
        raise FedPromptError(
            f"{source} names {len(found)} classes. Give 2 to {MAX_CLASSES:,}, one name a line."
        )
    return list(found.values())


def read_class_names(path: Path) -> list[str]:
    """One name a line. A spreadsheet's quotes and empty cells are taken off."""
    names = []
    for number, line in numbered_lines(path):
        name = line.strip(",;\t ")
        if name.startswith('"') and name.endswith('"'):
            name = name[1:-1].replace('""', '"')
        elif re.search(r"[;\t]", name):
            raise FedPromptError(
                f"{path}, line {number}, has several columns. Keep the class name alone."
            )
        names.append(name)
    return checked_classes(names, path)


def class_positions(classes: Sequence[str], names: Iterable[str], source: object) -> list[int]:
    positions, names = {class_key(name): index for index, name in enumerate(classes)}, list(names)
    if unknown := [name for name in names if class_key(name) not in positions]:
        raise FedPromptError(
            f"{source} has classes that the bundle lacks: {brief_list(unknown, 5)}. Its classes "
            f"are {brief_list(classes)}. Rename or remove these, or export with other --classes."
        )
    return [positions[class_key(name)] for name in names]


def as_prior(classes: Sequence[str], counts: Mapping[str, float], source: object) -> np.ndarray:
    """Shares that add up to 1, in the order of `classes`. One that is not named gets 0."""
    amounts = list(counts.values())
    if not all(math.isfinite(amount) and amount >= 0 for amount in amounts) or not any(amounts):
        raise FedPromptError(f"{source} needs counts of 0 or more, and at least one above 0.")
    prior = np.zeros(len(classes))
    np.add.at(prior, class_positions(classes, counts, source), amounts)
    return (prior / prior.sum()).astype(np.float32)


def read_class_counts(path: Path) -> dict[str, float]:
    """Lines of NAME,COUNT, with or without a header. A name alone counts once."""
    counts: dict[str, float] = {}
    for position, (number, line) in enumerate(numbered_lines(path)):
        has_empty_cell, line = line.endswith((",", ";")), line.strip(",;\t ")
        separator = next((mark for mark in ";\t" if mark in line), ",")
        cells = csv.reader([line.replace("\0", "")], delimiter=separator, skipinitialspace=True)
        name, *rest = next(cells)
        if rest and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", rest[0].strip()):
            raise FedPromptError(
                f"{path}, line {number}: {rest[0].strip()} could be a fraction or thousands. "
                "Write the count without a separator."
            )
        try:
            (amount,) = rest or ["" if has_empty_cell else "1"]
            counts[name.strip()] = counts.get(name.strip(), 0) + float(amount.replace(",", "."))
        except ValueError as error:
            is_header = position == 0 and len(rest) == 1 and not re.search(r"\d", rest[0])
            if not is_header:
                raise FedPromptError(
                    f"{path}, line {number}, is not a class and a count. Write it like: cat,12"
                ) from error
    return counts

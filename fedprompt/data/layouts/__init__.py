"""Recognising how a folder of crops is laid out, and reading it."""

from pathlib import Path

from fedprompt.core.errors import FedPromptError, brief_list
from fedprompt.core.images import subfolders
from fedprompt.data.crops import Dataset, Split
from fedprompt.data.layouts.own import read_own_crops, unwrapped
from fedprompt.data.layouts.published import FLAT, MOT, PUBLISHED
from fedprompt.data.layouts.reading import Layout, require_folder

_SEARCH_DEPTH = 3  # archives unpack into a folder or two of their own


def read_dataset(folder: Path, split: Split | None = None) -> Dataset:
    """Read the one data set in `folder`. `split` applies if it brings none of its own."""
    datasets = read_datasets(folder, split)
    if len(datasets) > 1:
        roots = brief_list([dataset.root for dataset in datasets])
        raise FedPromptError(f"{folder} holds several data sets: {roots}. Give one of them.")
    return datasets[0]


def read_datasets(folder: Path, split: Split | None = None) -> list[Dataset]:
    """Read every published data set in `folder`, or else the folder as a user's own crops."""
    require_folder(folder)
    split = split or Split()
    found, inner = _search(folder, _SEARCH_DEPTH), unwrapped(folder)
    found = found or [(flat, inner) for flat in FLAT if flat.matches(inner)]
    return [layout.read(root, split) for layout, root in found] or [read_own_crops(inner, split)]


def _search(folder: Path, depth: int) -> list[tuple[Layout, Path]]:
    for layout in (*PUBLISHED, MOT):
        if layout.matches(folder):
            return [(layout, folder)]
    children = subfolders(folder) if depth else []
    return [found for child in children for found in _search(child, depth - 1)]

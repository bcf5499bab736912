"""Running many stored images, of which some may be broken."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from fedprompt.core.errors import BrokenImageError, FedPromptError, brief_list
from fedprompt.core.images import open_image
from fedprompt.core.progress import Cancelled, never, with_progress

log = logging.getLogger(__name__)
T = TypeVar("T")

Rows = Callable[[Iterator[Image.Image]], np.ndarray]  # an Embedder, or a Classifier's probabilities


def run_readable(
    rows_of: Rows,
    items: Sequence[T],
    open_item: Callable[[T], Image.Image],
    cancelled: Cancelled = never,
) -> tuple[np.ndarray, np.ndarray]:
    """Return one row per item, and which could be read. A broken one is named; its row is NaN."""
    readable = np.ones(len(items), dtype=bool)

    def images() -> Iterator[Image.Image]:
        for row, item in enumerate(with_progress(items, "Images done", cancelled)):
            try:
                yield open_item(item)
            except BrokenImageError as error:
                log.warning("%s. Skipped.", error)
                readable[row] = False

    found = rows_of(images())
    if readable.all():
        return found, readable
    rows = np.full((len(items), found.shape[1]), np.nan, np.float32)
    rows[readable] = found
    return rows, readable


def run_files(
    rows_of: Rows, files: Sequence[Path], *, keep_going: bool
) -> tuple[np.ndarray, list[Path]]:
    """Return one row per file, and the broken files, which are an error unless `keep_going`."""

    def run(work: Rows) -> tuple[np.ndarray, list[Path]]:
        rows, readable = run_readable(work, files, open_image)
        broken = [path for path, is_read in zip(files, readable, strict=True) if not is_read]
        if broken and not keep_going:
            raise FedPromptError(
                f"Nothing was written, as these are broken: {brief_list(broken)}. "
                "Mend or remove them, or pass --keep-going to give each an empty row."
            )
        return rows, broken

    if not keep_going:  # decoding alone is quick, so the answer comes early
        run(lambda images: np.empty((sum(1 for _ in images), 0)))
    return run(rows_of)

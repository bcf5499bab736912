"""Embedding many stored images, of which some may be broken."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from fedprompt.core.errors import BrokenImageError
from fedprompt.core.images import open_image
from fedprompt.core.progress import with_progress
from fedprompt.edge_runtime.embedder import Embedder

log = logging.getLogger(__name__)
T = TypeVar("T")


def embed_readable(
    embedder: Embedder, items: Sequence[T], open_item: Callable[[T], Image.Image]
) -> tuple[np.ndarray, np.ndarray]:
    """Return one row per item, and which could be read. A broken one is named; its row is NaN."""
    readable = np.ones(len(items), dtype=bool)

    def images() -> Iterator[Image.Image]:
        for row, item in enumerate(with_progress(items, "Embedding")):
            try:
                yield open_item(item)
            except BrokenImageError as error:
                log.warning("%s. Skipped.", error)
                readable[row] = False

    found = embedder(images())
    vectors = np.full((len(items), embedder.width), np.nan, np.float32)
    vectors[readable] = found
    return vectors, readable


def find_broken(files: Sequence[Path]) -> list[Path]:
    broken = []
    for path in with_progress(files, "Checking images"):
        try:
            open_image(path)
        except BrokenImageError as error:
            log.warning("%s.", error)
            broken.append(path)
    return broken

"""What crops of people and images of classes have in common."""

import logging
from collections.abc import Sequence
from typing import Protocol, TypeVar

from PIL import Image

from fedprompt.core.errors import BrokenImageError
from fedprompt.core.progress import with_progress

log = logging.getLogger(__name__)


class Labelled(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def viewpoint(self) -> str:
        """Its camera, or its domain."""

    def open(self) -> Image.Image: ...


L = TypeVar("L", bound=Labelled)


def readable(items: Sequence[L]) -> list[L]:
    """Decode every image once; name the broken ones and leave them out."""
    kept = []
    said = set()
    for item in with_progress(items, "Checking images"):
        try:
            item.open()
            kept.append(item)
        except BrokenImageError as error:
            if str(error) not in said:
                log.warning("%s. Skipped.", error)
            said.add(str(error))
    return kept

"""Progress as log lines, which read as well in a journal as in a terminal."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

log = logging.getLogger(__name__)
T = TypeVar("T")

_INTERVAL_S = 10.0


def with_progress(items: Sequence[T], label: str) -> Iterator[T]:
    """Yield the items, and say how far they have got whenever that takes a while."""
    reported = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - reported >= _INTERVAL_S:
            log.info("%s: %d of %d", label, done, len(items))
            reported = time.monotonic()
        yield item

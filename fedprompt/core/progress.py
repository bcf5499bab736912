"""Progress as log lines, which read as well in a journal as in a terminal."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from fedprompt.core.errors import CancelledError

log = logging.getLogger(__name__)
T = TypeVar("T")

_INTERVAL_S = 10.0

Cancelled: TypeAlias = Callable[[], bool]


def never() -> bool:
    return False


def with_progress(items: Sequence[T], label: str, cancelled: Cancelled = never) -> Iterator[T]:
    """Yield the items, and say how far they have got whenever that takes a while."""
    reported = time.monotonic()
    for done, item in enumerate(items):
        if cancelled():
            raise CancelledError
        if time.monotonic() - reported >= _INTERVAL_S:
            log.info("%s: %d of %d", label, done, len(items))
            reported = time.monotonic()
        yield item

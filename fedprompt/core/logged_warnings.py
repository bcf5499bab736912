"""Collecting the warnings that are logged, to show them somewhere else."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class _Collector(logging.Handler):
    """Adds each different warning to a list."""

    def __init__(self, warnings: list[str]) -> None:
        super().__init__(logging.WARNING)
        self._warnings = warnings

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self._warnings:
            self._warnings.append(record.getMessage())


@contextmanager
def collecting_warnings(warnings: list[str]) -> Iterator[None]:
    """Add to `warnings` what fedprompt warns of while the block runs."""
    log = logging.getLogger("fedprompt")
    collector = _Collector(warnings)
    log.addHandler(collector)
    try:
        yield
    finally:
        log.removeHandler(collector)

"""Holding Ctrl-C back while a program starts, where Python would answer it with a traceback."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def hold_ctrl_c() -> None:
    """Make it wait. Processes that this thread starts inherit that."""
    _mask(is_held=True)


def release_ctrl_c() -> None:
    """One that has waited arrives now."""
    _mask(is_held=False)


@contextmanager
def ctrl_c_held() -> Iterator[None]:
    """For starting a child, which releases it once it is ready for one."""
    hold_ctrl_c()
    try:
        yield
    finally:
        release_ctrl_c()


def die_on_ctrl_c() -> None:
    """For a child that has nothing to clean up."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    release_ctrl_c()


def _mask(*, is_held: bool) -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK if is_held else signal.SIG_UNBLOCK, {signal.SIGINT})

"""Holding Ctrl-C back while a program starts, where Python would answer it with a traceback."""

import signal
import sys


def hold_ctrl_c() -> None:
    """Make it wait. Processes that this thread starts inherit that."""
    _mask(is_held=True)


def release_ctrl_c() -> None:
    """One that has waited arrives now."""
    _mask(is_held=False)


def _mask(*, is_held: bool) -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK if is_held else signal.SIG_UNBLOCK, {signal.SIGINT})

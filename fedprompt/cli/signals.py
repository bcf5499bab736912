"""Ctrl-C and SIGTERM, as exceptions that run the clean-ups and are never lost on the way."""

import signal
import sys
import traceback
from types import FrameType

_RETRY_S = 0.05


def stop_on_signals() -> None:
    signal.signal(signal.SIGTERM, _on_signal)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as a script's background jobs have it
        signal.signal(signal.SIGINT, _on_signal)


def _on_signal(number: int, frame: FrameType | None) -> None:
    """Run the clean-ups undisturbed. Only a second Ctrl-C cuts them short."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    stop = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
    if sys.platform == "win32":  # which has no timer signal
        raise stop
    report_unraisable = sys.unraisablehook

    def try_again() -> None:
        signal.setitimer(signal.ITIMER_REAL, _RETRY_S)

    def raise_outside_imports(_: int, frame: FrameType | None) -> None:
        # A compiled module would turn it into an ImportError, which reads as "not installed".
        if not _is_importing(frame):
            raise stop
        try_again()

    def on_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        if unraisable.exc_value is stop:  # raised in a finaliser, where Python drops it
            try_again()
        else:
            report_unraisable(unraisable)

    sys.unraisablehook = on_unraisable
    signal.signal(signal.SIGALRM, raise_outside_imports)
    raise_outside_imports(number, frame)


def _is_importing(frame: FrameType | None) -> bool:
    callers = traceback.walk_stack(frame)
    return any(
        caller.f_code.co_filename == "<frozen importlib._bootstrap>" for caller, _ in callers
    )

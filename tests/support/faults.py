"""Errors injected into the real code."""

from contextlib import contextmanager

import pytest

from fedprompt.trainer import long_run


@contextmanager
def failing(owner, name, error=None):
    """Make one function raise, for the length of the block. Give the list of its calls."""
    calls = []

    def fail(*arguments, **_):
        calls.append(arguments)
        raise error or ZeroDivisionError("injected")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, fail)
        yield calls


def interrupt_at_step(number, train):
    """Press Ctrl-C during a long run that saves after every step."""
    descend = long_run.LongRun._descend

    def until_then(self, step, loss):
        if step == number:
            raise KeyboardInterrupt
        return descend(self, step, loss)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(long_run, "SAVE_EVERY_S", 0)
        patch.setattr(long_run.LongRun, "_descend", until_then)
        train()

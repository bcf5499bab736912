"""Errors injected into the real code."""

from contextlib import contextmanager

import pytest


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

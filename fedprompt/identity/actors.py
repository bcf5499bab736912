"""Whom the audit log names for what a thread or a task does."""

import getpass
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fedprompt.identity.results import Via

Actor = tuple[Via, str | None]

_actor: ContextVar[Actor | None] = ContextVar("actor", default=None)


@contextmanager
def acting(via: Via, by: str | None = None) -> Iterator[None]:
    """Put all that is done within the block down to them."""
    token = _actor.set((via, by))
    try:
        yield
    finally:
        _actor.reset(token)


def current_actor() -> Actor:
    return _actor.get() or ("python", system_user())


def system_user() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None

"""The audit log: who searched, corrected or erased, and when.

It holds people's numbers, and never a name, a fleet id or a picture, so `forget` leaves it whole.
"""

import getpass
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import Literal

from fedprompt.identity.connection import Connection

# Apart, so that no flood of searches pushes an erasure out.
MAX_SEARCHES = 20_000
MAX_CHANGES = 50_000

Action = Literal[
    "search",
    "enrol",
    "name",
    "unname",
    "staff",
    "unstaff",
    "merge",
    "split",
    "same",
    "different",
    "forget",
]
Via = Literal["python", "command", "api", "fleet"]

_actor: ContextVar[tuple[Via, str | None] | None] = ContextVar("actor", default=None)


@dataclass(frozen=True)
class AuditEntry:
    """One thing that was done to a gallery."""

    number: int  # it only grows
    time: float  # in seconds since 1970
    action: Action
    via: Via
    by: str | None  # the system's user, or the client's address
    person: int | None  # None for a search that found nobody
    other: int | None  # who was merged into them, split from them, or compared with them


def act_as(via: Via, by: str | None) -> Token[tuple[Via, str | None] | None]:
    """What this thread or task does from now on is put down to them."""
    return _actor.set((via, by))


@contextmanager
def acting(via: Via, by: str | None = None) -> Iterator[None]:
    """As `act_as`, for the length of the block."""
    token = act_as(via, by)
    try:
        yield
    finally:
        _actor.reset(token)


def record(
    database: Connection, action: Action, person: int | None, other: int | None = None
) -> None:
    """Within the transaction of a change, it is stored together with that or not at all."""
    via, by = _actor.get() or ("python", system_user())
    is_search = action == "search"
    with database.transaction():
        turn = (database.one("SELECT max(turn) FROM audit WHERE is_search = ?", is_search) or 0) + 1
        database.run(
            "INSERT INTO audit (is_search, turn, at, action, via, actor, person, other) "
            "VALUES (?,?,?,?,?,?,?,?)",
            *(is_search, turn, time.time(), action, via, by, person, other),
        )
        oldest = turn - (MAX_SEARCHES if is_search else MAX_CHANGES)
        database.run("DELETE FROM audit WHERE is_search = ? AND turn <= ?", is_search, oldest)


def entries(
    database: Connection, *, limit: int, before: int | None = None, person: int | None = None
) -> list[AuditEntry]:
    """The newest first. `before` is an entry's number."""
    rows = database.run(
        "SELECT number, at, action, via, actor, person, other FROM audit "
        "WHERE (?1 IS NULL OR number < ?1) AND (?2 IS NULL OR ?2 IN (person, other)) "
        "ORDER BY number DESC LIMIT ?3",
        *(before, person, limit),
    )
    return [AuditEntry(*row) for row in rows]


def system_user() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None

"""The limits that both HTTP servers share, so that silent clients lock nobody out."""

from collections.abc import Collection
from typing import Protocol, TypeVar

MAX_CONNECTIONS = 256
# Well below that, so that a burst of newcomers cannot push out one that has yet to be read.
BACKLOG = 64
MAX_REQUESTS = 32  # being answered at once, apart from health
PATIENCE_S = 60.0  # for a client to send one request and take its answer


class Connection(Protocol):
    """What a server knows of one client. Times are monotonic."""

    @property
    def is_served(self) -> bool:
        """Whether the client waits for the server, and not the server for the client."""

    @property
    def waited_since(self) -> float: ...

    @property
    def heard_at(self) -> float: ...


C = TypeVar("C", bound=Connection)


def to_close(connections: Collection[C], now: float) -> list[C]:
    """Those that are overdue, and then the longest silent, until the rest are within the limit."""
    waited_for = [each for each in connections if not each.is_served]
    overdue = [each for each in waited_for if now - each.waited_since > PATIENCE_S]
    in_time = sorted(set(waited_for) - set(overdue), key=lambda each: each.heard_at)
    excess = len(connections) - len(overdue) - MAX_CONNECTIONS
    return overdue + in_time[: max(excess, 0)]

"""Uvicorn's HTTP protocol, made to drop silent clients instead of refusing new ones."""

import asyncio
import time
from collections.abc import Iterable

from uvicorn.protocols.http.h11_impl import H11Protocol

from fedprompt.web.limits import MAX_CONNECTIONS, to_close


class TimedProtocol(H11Protocol):
    """One connection, which knows how long its client has kept it waiting."""

    waited_since = 0.0
    heard_at = 0.0

    @property
    def is_served(self) -> bool:
        cycle = self.cycle
        has_request = cycle is not None and not cycle.more_body and not cycle.response_complete
        return has_request and not self.flow.write_paused

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.waited_since = self.heard_at = time.monotonic()
        super().connection_made(transport)
        if len(self.connections) > MAX_CONNECTIONS:
            drop_silent(self.connections)

    def data_received(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        super().data_received(data)

    def on_response_complete(self) -> None:
        self.waited_since = time.monotonic()
        super().on_response_complete()

    def drop(self) -> None:
        self.connections.discard(self)  # now, as the transport reports its end only later
        self.transport.abort()


def drop_silent(connections: Iterable[object]) -> None:
    timed = [each for each in connections if isinstance(each, TimedProtocol)]
    for connection in to_close(timed, time.monotonic()):
        connection.drop()

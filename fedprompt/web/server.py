"""Running uvicorn on a supervised thread, so that silent clients lock nobody out.

This subclasses uvicorn's internals, which is why pyproject.toml caps its version.
"""

import asyncio
import socket
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from fedprompt.core.errors import FedPromptError
from fedprompt.core.urls import format_host, is_loopback
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.web.guard import read_token

TOKEN_VARIABLE = "FEDPROMPT_API_TOKEN"
MAX_CONNECTIONS = 256
CLIENT_TIMEOUT_S = 60.0  # to send one request and take its answer
# Well below MAX_CONNECTIONS, so that a burst of newcomers cannot push out one not yet read.
_BACKLOG = 64


@dataclass(frozen=True)
class Endpoint:
    """A device's API: its address, and its token if it has one."""

    host: str
    port: int
    token: str | None = field(repr=False)

    @classmethod
    def parse(cls, typed: str, token_file: Path | None) -> "Endpoint":
        """Read PORT or HOST:PORT."""
        host, _, port = typed.strip().rpartition(":")
        host = host.strip("[]") or "127.0.0.1"
        if not port.isdecimal() or not 0 <= int(port) <= 65535 or "/" in host:
            raise FedPromptError(f"--api {typed!r} cannot be used. Give PORT, or HOST:PORT.")
        token = read_token(token_file, TOKEN_VARIABLE)
        if not (token or is_loopback(host)):
            raise FedPromptError(
                f"Anyone who reaches {host!r} could search the gallery. "
                f"Set a token with --api-token-file or {TOKEN_VARIABLE}, or listen on loopback."
            )
        return cls(host, int(port), token)

    @contextmanager
    def serving(self, app: ASGIApp, supervisor: Supervisor) -> Iterator[str]:
        """Serve the API until the block ends, and give its URL."""
        with (
            Listener(self.host, self.port, "API", "--api") as listener,
            listener.serving(app, supervisor),
        ):
            yield listener.url


class Listener:
    """Holds a port from the start, and answers on it while `serving`.

    `name` is what it serves, and `flags` are those that choose its address.
    """

    def __init__(self, host: str, port: int, name: str, flags: str) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except (OSError, UnicodeError, TypeError) as error:
            raise FedPromptError(
                f"Cannot serve the {name} on {format_host(host, port)}: "
                f"{getattr(error, 'strerror', error)}. Choose another {flags}."
            ) from error
        self._name = name
        self.host = host
        self.url = f"http://{format_host(host, self._socket.getsockname()[1])}/"

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    @contextmanager
    def serving(
        self, app: ASGIApp, supervisor: Supervisor, chore: Callable[[], None] = lambda: None
    ) -> Iterator[None]:
        """Answer requests until the block ends. `chore` is called ten times a second."""
        config = uvicorn.Config(
            app,
            http=_Connection,
            ws="none",
            backlog=_BACKLOG,
            log_config=None,
            timeout_graceful_shutdown=3,
        )

        def serve(worker: Worker) -> None:
            with self._socket.dup() as own:  # uvicorn closes what it is given
                _Server(config, worker, chore).run([own])

        with supervisor.running(self._name, serve):
            yield


class _Server(uvicorn.Server):
    """Serves until its worker is asked to stop."""

    def __init__(self, config: uvicorn.Config, worker: Worker, chore: Callable[[], None]) -> None:
        super().__init__(config)
        self._worker = worker
        self._chore = chore

    async def main_loop(self) -> None:
        try:
            await super().main_loop()
        except Exception:
            await self.shutdown()  # or the clients that it had accepted would wait for ever
            raise

    async def on_tick(self, counter: int) -> bool:
        _drop_silent(self.server_state.connections)
        self._chore()
        should_exit = await super().on_tick(counter)
        self._worker.recovered()
        return should_exit or self._worker.stopping.is_set()


class _Connection(H11Protocol):
    """One connection, which knows how long its client has kept it waiting."""

    waited_since = 0.0
    heard_at = 0.0

    @property
    def is_served(self) -> bool:
        """Whether the client waits for the server, and not the server for the client."""
        cycle = self.cycle
        has_request = cycle is not None and not cycle.more_body and not cycle.response_complete
        return has_request and not self.flow.write_paused

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.waited_since = self.heard_at = time.monotonic()
        super().connection_made(transport)
        if len(self.connections) > MAX_CONNECTIONS:
            _drop_silent(self.connections)

    def data_received(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        super().data_received(data)

    def on_response_complete(self) -> None:
        self.waited_since = time.monotonic()
        super().on_response_complete()

    def drop(self) -> None:
        self.connections.discard(self)  # now, as the transport reports its end only later
        self.transport.abort()


def _drop_silent(connections: Collection[object]) -> None:
    """Drop the overdue, and then the longest silent, until the rest are within the limit."""
    now = time.monotonic()
    silent = [each for each in connections if isinstance(each, _Connection) and not each.is_served]
    for connection in silent:
        if now - connection.waited_since > CLIENT_TIMEOUT_S:
            connection.drop()
    if len(connections) > MAX_CONNECTIONS:
        remaining = [each for each in silent if each in connections]
        remaining.sort(key=lambda each: each.heard_at)
        for connection in remaining[: len(connections) - MAX_CONNECTIONS]:
            connection.drop()

"""Running uvicorn on a supervised thread, so that silent clients lock nobody out.

This subclasses uvicorn's internals, which is why pyproject.toml caps its version.
"""

import asyncio
import socket
import ssl
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from fedprompt.core.errors import FedPromptError
from fedprompt.core.urls import check_plain_link, format_host, is_loopback
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.web.guard import read_token
from fedprompt.web.operators import Operators

TOKEN_VARIABLE = "FEDPROMPT_API_TOKEN"
MAX_CONNECTIONS = 256
CLIENT_TIMEOUT_S = 60.0  # to send one request and take its answer
# Well below MAX_CONNECTIONS, so that a burst of newcomers cannot push out one not yet read.
_BACKLOG = 64


@dataclass(frozen=True)
class Endpoint:
    """The API of a device or a site: its address, its TLS, and who may call it."""

    host: str
    port: int
    token: str | None = field(repr=False)
    operators: Operators | None
    tls: ssl.SSLContext | None

    @classmethod
    def parse(
        cls,
        typed: str,
        token_file: Path | None,
        *,
        operators: Operators | None = None,
        certificate: Path | None = None,
        key: Path | None = None,
        is_trusted: bool = False,
    ) -> "Endpoint":
        """Read PORT or HOST:PORT. Beyond loopback it needs a login, and TLS unless `is_trusted`."""
        host, _, port = typed.strip().rpartition(":")
        host = host.strip("[]") or "127.0.0.1"
        if not port.isdecimal() or not 0 <= int(port) <= 65535 or "/" in host:
            raise FedPromptError(f"--api {typed!r} cannot be used. Give PORT, or HOST:PORT.")
        token = read_token(token_file, TOKEN_VARIABLE)
        has_operators = operators and operators.read()
        if not (has_operators or token or is_loopback(host)):
            raise FedPromptError(
                f"Anyone who reaches {host!r} could search the gallery. "
                "Add an operator with `fedprompt operators add`, set a token with "
                f"--api-token-file or {TOKEN_VARIABLE}, or listen on loopback."
            )
        tls = _tls_context(certificate, key)
        if tls is None:
            url = f"The API at http://{format_host(host, int(port))}"
            remedy = "Give --tls-cert and --tls-key, or listen on loopback behind a proxy with TLS."
            check_plain_link(url, [host], remedy, is_trusted=is_trusted)
        return cls(host, int(port), token, operators, tls)

    @contextmanager
    def serving(self, app: ASGIApp, supervisor: Supervisor) -> Iterator[str]:
        """Serve the API until the block ends, and give its URL."""
        with (
            Listener(self.host, self.port, "API", "--api", self.tls) as listener,
            listener.serving(app, supervisor),
        ):
            yield listener.url


def _tls_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if not (certificate or key):
        return None
    if not (certificate and key):
        raise FedPromptError("Only one of --tls-cert and --tls-key is given. Add the other.")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a passphrase given, OpenSSL would wait for one at the terminal.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise FedPromptError(
            f"Cannot use {certificate} with {key}: {error.strerror}. "
            "Give a matching pair in PEM form, without a passphrase."
        ) from error
    return context


class Listener:
    """Holds a port from the start, and answers on it while `serving`.

    `name` is what it serves, and `flags` are those that choose its address.
    """

    def __init__(
        self, host: str, port: int, name: str, flags: str, tls: ssl.SSLContext | None = None
    ) -> None:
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
        self._tls = tls
        place = format_host(host, self._socket.getsockname()[1])
        self.url = f"{'https' if tls else 'http'}://{place}/"

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    @contextmanager
    def serving(
        self, app: ASGIApp, supervisor: Supervisor, chore: Callable[[], None] = lambda: None
    ) -> Iterator[None]:
        """Answer requests until the block ends. `chore` is called ten times a second."""
        connection: Any = partial(_TlsConnection, self._tls) if self._tls else _Connection
        config = uvicorn.Config(
            app,
            http=connection,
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


class _TlsConnection(_Connection):
    """Starts TLS itself, as uvicorn would not count a client that stalls in the handshake."""

    def __init__(self, tls: ssl.SSLContext, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._tls = tls
        self._early: list[bytes] | None = []  # what comes along with the handshake's end

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        transport.pause_reading()
        super().connection_made(transport)
        self._handshake = self.loop.create_task(self._shake_hands())

    def data_received(self, data: bytes) -> None:
        if self._early is None:
            super().data_received(data)
        else:
            self._early.append(data)

    async def _shake_hands(self) -> None:
        secured = None
        if not self.transport.is_closing():
            with suppress(OSError):
                secured = await self.loop.start_tls(
                    self.transport, self, self._tls, server_side=True
                )
        if secured is None or secured.is_closing():
            return self.drop()
        super().connection_made(secured)
        early, self._early = self._early, None
        if early:
            self.data_received(b"".join(early))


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

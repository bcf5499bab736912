"""Where the HTTP API listens, and who may call it."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from fedprompt.core.errors import FedPromptError
from fedprompt.core.loopback import http_url, is_loopback
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.web.connections import TimedProtocol, drop_silent
from fedprompt.web.limits import BACKLOG
from fedprompt.web.tokens import read_token

TOKEN_VARIABLE = "FEDPROMPT_API_TOKEN"


@dataclass(frozen=True)
class Endpoint:
    """The API's address, and its token if it has one."""

    host: str
    port: int
    token: str | None = field(repr=False)

    @classmethod
    def parse(cls, typed: str, token_file: Path | None) -> "Endpoint":
        """From PORT or HOST:PORT."""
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
    def serving(self, app: FastAPI, supervisor: Supervisor) -> Iterator[str]:
        """Give its URL."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except (OSError, TypeError) as error:
            raise FedPromptError(
                f"Cannot serve the API on {self.host}:{self.port}: "
                f"{getattr(error, 'strerror', error)}. Choose another --api."
            ) from error
        config = uvicorn.Config(
            app,
            http=TimedProtocol,
            ws="none",
            backlog=BACKLOG,
            log_config=None,
            timeout_graceful_shutdown=3,
        )

        def serve(worker: Worker) -> None:
            worker.recovered()
            with listener.dup() as own:  # uvicorn closes what it is given
                _Server(config, worker).run([own])

        with listener, supervisor.running("API", serve):
            yield http_url(self.host, listener.getsockname()[1])


class _Server(uvicorn.Server):
    """Serves until its worker is asked to stop."""

    def __init__(self, config: uvicorn.Config, worker: Worker) -> None:
        super().__init__(config)
        self._worker = worker

    async def main_loop(self) -> None:
        try:
            await super().main_loop()
        except Exception:
            await self.shutdown()  # or the clients that it had accepted would wait for ever
            raise

    async def on_tick(self, counter: int) -> bool:
        drop_silent(self.server_state.connections)
        return await super().on_tick(counter) or self._worker.stopping.is_set()

"""The HTTP server of the status page."""

import base64
import logging
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from fedprompt.broker.incidents import Incidents
from fedprompt.broker.monitoring.routes import Response, respond
from fedprompt.broker.monitoring.snapshot import Snapshot
from fedprompt.core.errors import FedPromptError
from fedprompt.core.loopback import http_url, is_loopback, names_loopback
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.web.limits import BACKLOG, MAX_REQUESTS, to_close
from fedprompt.web.tokens import bears_token

log = logging.getLogger(__name__)

DEFAULT_PORT = 9583

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_HEADERS_BY_STATUS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": 'Basic realm="fedprompt"'},  # browsers then ask
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}
_ASK_FOR_TOKEN = b"Give the token as the password, or send Authorization: Bearer TOKEN.\n"
_POLL_S = 0.1


def listen(
    host: str, port: int | None, supervisor: Supervisor, token: str | None = None
) -> "StatusServer":
    """Without a port, take the usual one, or any if that is in use."""
    if port is None:
        with suppress(OSError, UnicodeError):
            return StatusServer(host, DEFAULT_PORT, supervisor, token)
    try:
        return StatusServer(host, port or 0, supervisor, token)
    except (OSError, UnicodeError, TypeError) as error:
        raise FedPromptError(
            f"Cannot serve the status page on {host!r}: {getattr(error, 'strerror', error)}. "
            "Choose another --status-host or --status-port."
        ) from error


@dataclass(eq=False)
class _Client:
    """One connection, which carries one request."""

    waited_since: float = field(default_factory=time.monotonic)
    is_served: bool = False

    @property
    def heard_at(self) -> float:
        return self.waited_since  # a request has no body, so it comes at once or is stalling


class StatusServer(ThreadingHTTPServer):
    """Holds its port from the start, and answers while `serving`."""

    request_queue_size = BACKLOG
    timeout = _POLL_S

    def __init__(self, host: str, port: int, supervisor: Supervisor, token: str | None) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.url = http_url(host, self.server_address[1])
        self._is_local = is_loopback(host)
        self._supervisor = supervisor
        self._token = token
        self._clients: dict[socket.socket, _Client] = {}
        self._clients_lock = threading.Lock()
        self._free_requests = threading.Semaphore(MAX_REQUESTS)
        self._request_errors = Incidents(supervisor.worker("status requests"))

    @contextmanager
    def serving(self, snapshot: Callable[[], Snapshot]) -> Iterator[None]:
        self._snapshot = snapshot
        with self._supervisor.running("status page", self._accept):
            yield

    def answer(self, connection: socket.socket, path: str, headers: Message) -> Response:
        if self._token and not _has_token(headers.get("Authorization", ""), self._token):
            return Response(HTTPStatus.UNAUTHORIZED, _ASK_FOR_TOKEN)
        is_open_here = self._is_local and not self._token
        if is_open_here and not names_loopback(headers.get("Host", "localhost")):
            return Response(HTTPStatus.FORBIDDEN, b"Open this page as localhost or 127.0.0.1.\n")
        with ExitStack() as stack:
            if path != "/health":
                if not self._free_requests.acquire(blocking=False):
                    return Response(HTTPStatus.SERVICE_UNAVAILABLE, b"Busy. Try again.\n")
                stack.callback(self._free_requests.release)
            client = self._clients.get(connection, _Client())  # it may just have been dropped
            client.is_served = True
            try:
                return respond(path, self._snapshot, self._supervisor)
            except Exception as error:
                self._request_errors.note(error, time.monotonic())
                return Response(HTTPStatus.INTERNAL_SERVER_ERROR, b"See the aggregator's log.\n")
            finally:
                client.is_served = False

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # without HTTPServer's DNS lookup, which can hang offline

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._clients_lock:
            self._clients[request] = _Client()
        super().process_request(request, client_address)

    def finish_request(self, request: Any, client_address: Any) -> None:
        with suppress(OSError):  # the client went away
            super().finish_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._clients_lock:
            self._clients.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, *_: Any) -> None:
        if error := sys.exc_info()[1]:  # socketserver calls this from its handler
            self._request_errors.note(error, time.monotonic())

    def _accept(self, _: Worker) -> None:
        self._request_errors.expire(time.monotonic())
        self.handle_request()
        self._drop_silent()

    def _drop_silent(self) -> None:
        with self._clients_lock:
            sockets = {client: connection for connection, client in self._clients.items()}
            for client in to_close(sockets, time.monotonic()):
                del self._clients[sockets[client]]
                with suppress(OSError):
                    sockets[client].shutdown(socket.SHUT_RDWR)  # which ends its thread


def _has_token(authorization: str, token: str) -> bool:
    """As a bearer token, or as the password of any user."""
    scheme, _, encoded = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            authorization = f"Bearer {base64.b64decode(encoded).decode().partition(':')[2]}"
    return bears_token(authorization, token)


class _Handler(BaseHTTPRequestHandler):
    """Writes the server's answer to one connection."""

    server: StatusServer

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        response = self.server.answer(self.connection, path, self.headers)
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.body)))
        for name, value in (_HEADERS | _HEADERS_BY_STATUS.get(response.status, {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(response.body)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)

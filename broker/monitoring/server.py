"""The HTTP server of the status page."""

import logging
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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

log = logging.getLogger(__name__)

DEFAULT_PORT = 9583

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_MAX_CONNECTIONS = 32
_CONNECTION_S = 10
_POLL_S = 0.1


def listen(host: str, port: int | None, supervisor: Supervisor) -> "StatusServer":
    """Without a port, take the usual one, or any if that is in use."""
    if port is None:
        with suppress(OSError, UnicodeError):
            return StatusServer(host, DEFAULT_PORT, supervisor)
    try:
        return StatusServer(host, port or 0, supervisor)
    except (OSError, UnicodeError, TypeError) as error:
        raise FedPromptError(
            f"Cannot serve the status page on {host!r}: {getattr(error, 'strerror', error)}. "
            "Choose another --status-host or --status-port."
        ) from error


class StatusServer(ThreadingHTTPServer):
    """Holds its port from the start, and answers while `serving`."""

    request_queue_size = _MAX_CONNECTIONS
    timeout = _POLL_S

    def __init__(self, host: str, port: int, supervisor: Supervisor) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.url = http_url(host, self.server_address[1])
        self._is_local = is_loopback(host)
        self._supervisor = supervisor
        self._free_connections = threading.Semaphore(_MAX_CONNECTIONS)
        self._request_errors = Incidents(supervisor.worker("status requests"))

    @contextmanager
    def serving(self, snapshot: Callable[[], Snapshot]) -> Iterator[None]:
        self._snapshot = snapshot
        with self._supervisor.running("status page", self._accept):
            yield

    def answer(self, path: str, host_header: str) -> Response:
        if self._is_local and not names_loopback(host_header):
            return Response(HTTPStatus.FORBIDDEN, b"Open this page as localhost or 127.0.0.1.\n")
        try:
            return respond(path, self._snapshot, self._supervisor)
        except Exception as error:
            self._request_errors.note(error, time.monotonic())
            return Response(HTTPStatus.INTERNAL_SERVER_ERROR, b"See the aggregator's log.\n")

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # without HTTPServer's DNS lookup, which can hang offline

    def verify_request(self, *_: Any) -> bool:
        return self._free_connections.acquire(blocking=False)

    def process_request(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request(request, client_address)
        except Exception:  # its thread did not start
            self._free_connections.release()
            raise

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):  # the client went away
                super().finish_request(request, client_address)
        finally:
            self._free_connections.release()

    def handle_error(self, *_: Any) -> None:
        if error := sys.exc_info()[1]:  # socketserver calls this from its handler
            self._request_errors.note(error, time.monotonic())

    def _accept(self, _: Worker) -> None:
        self._request_errors.expire(time.monotonic())
        self.handle_request()


class _Handler(BaseHTTPRequestHandler):
    """Writes the server's answer to one connection."""

    server: StatusServer
    timeout = _CONNECTION_S

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        response = self.server.answer(path, self.headers.get("Host", "localhost"))
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.body)))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(response.body)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)

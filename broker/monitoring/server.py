"""The status page, its data, the metrics and the health route. Nothing here changes the fleet."""

import json
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from socketserver import TCPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST

from fedprompt.broker.monitoring.metrics import metrics_of
from fedprompt.broker.monitoring.snapshot import Snapshot
from fedprompt.core.errors import FedPromptError
from fedprompt.core.loopback import http_url, is_loopback, names_loopback

log = logging.getLogger(__name__)

DEFAULT_PORT = 9583

_JSON, _TEXT = "application/json", "text/plain; charset=utf-8"
_FILES = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_MAX_CONNECTIONS, _CONNECTION_S = 32, 10


@contextmanager
def status_page(host: str, port: int | None, snapshot: Callable[[], Snapshot]) -> Iterator[str]:
    """Give its URL. Without a port, take the usual one, or any if that is in use."""
    with _listen(host, port) as server:
        server.snapshot = snapshot
        thread = threading.Thread(target=server.serve_forever, args=(0.1,), name="status page")
        thread.start()
        try:
            yield http_url(host, server.server_address[1])
        finally:
            server.shutdown()
            thread.join()


def _listen(host: str, port: int | None) -> "_Server":
    if port is None:
        with suppress(OSError, UnicodeError):
            return _Server(host, DEFAULT_PORT)
    try:
        return _Server(host, port or 0)
    except (OSError, UnicodeError, TypeError) as error:
        raise FedPromptError(
            f"Cannot serve the status page on {host!r}: {getattr(error, 'strerror', error)}. "
            "Choose another --status-host or --status-port."
        ) from error


class _Server(ThreadingHTTPServer):
    snapshot: Callable[[], Snapshot]
    request_queue_size = _MAX_CONNECTIONS

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.is_local, self._places = is_loopback(host), threading.Semaphore(_MAX_CONNECTIONS)
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # without HTTPServer's DNS lookup, which can hang offline

    def verify_request(self, *_: Any) -> bool:
        return self._places.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):  # the client went away
                super().finish_request(request, client_address)
        finally:
            self._places.release()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = _CONNECTION_S

    def do_GET(self) -> None:
        status, kind, body = self._answer(self.path.partition("?")[0])
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **_HEADERS}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)

    def _answer(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        if self.server.is_local and not names_loopback(self.headers.get("Host", "localhost")):
            return HTTPStatus.FORBIDDEN, _TEXT, b"Open this page as localhost or 127.0.0.1.\n"
        if path in _FILES:
            name, kind = _FILES[path]
            return HTTPStatus.OK, kind, (files(__package__) / name).read_bytes()
        snapshot = self.server.snapshot()
        if path == "/status.json":
            return HTTPStatus.OK, _JSON, snapshot.encode()
        if path == "/metrics":
            return HTTPStatus.OK, CONTENT_TYPE_LATEST, metrics_of(snapshot)
        if path == "/health":
            health = {"healthy": not snapshot.problems, "problems": snapshot.problems}
            status = HTTPStatus.SERVICE_UNAVAILABLE if snapshot.problems else HTTPStatus.OK
            return status, _JSON, json.dumps(health).encode()
        return HTTPStatus.NOT_FOUND, _TEXT, b"Try /, /status.json, /metrics or /health.\n"

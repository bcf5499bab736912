"""Finding the URL that FFmpeg should play for an RTSP camera.

FFmpeg would take the login along to wherever a camera redirects it (as PyAV 17's does), and would
not check that server's certificate. So redirects are followed here first.
"""

import selectors
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.message import Message
from functools import partial
from http import HTTPStatus
from http.client import parse_headers
from urllib.parse import urlsplit

from fedprompt.core.workers import Supervisor, Worker
from fedprompt.edge_runtime.video.sources.credentials import Trust, authorization
from fedprompt.edge_runtime.video.sources.failures import NoVideoError
from fedprompt.edge_runtime.video.sources.origin import Origin, address_of, with_login
from fedprompt.edge_runtime.video.sources.timing import TIMEOUT_S

_MAX_REDIRECTS = 5
_MAX_LINE_BYTES = 4096
_MAX_BODY_BYTES = 1 << 16

_CHUNK_BYTES = 1 << 16  # more than a TLS record, so that none is left half read
_POLL_S = 0.2


def rtsp_options(origin: Origin) -> dict[str, str]:
    options = {
        "allowed_media_types": "video",
        "analyzeduration": "400000",  # microseconds; what is read meanwhile must fit the queue
        "buffer_size": str(4 << 20),  # so that a key frame fits, over UDP
        "protocol_whitelist": "tcp,udp,rtp",  # no TLS but the tunnel's
    }
    if origin.uses_tls:
        return options | {"rtsp_transport": "tcp"}
    if origin.transport == "auto":
        return options | {"rtsp_flags": "prefer_tcp"}
    return options | {"rtsp_transport": origin.transport}


@contextmanager
def playable_url(origin: Origin, trust: Trust) -> Iterator[str]:
    url = _final_url(origin, trust)
    has_login = origin.logs_in_at(url)
    with _without_tls(url, trust) as plain:
        yield with_login(plain, origin.url_login) if has_login else plain


@contextmanager
def _without_tls(url: str, trust: Trust) -> Iterator[str]:
    parts = urlsplit(url)
    if parts.scheme == "rtsp":
        yield url
        return
    path = url.partition(parts.netloc)[2]
    with _connect(url, trust) as server, _tunnel_to(server) as port:
        yield f"rtsp://127.0.0.1:{port}{path}"


def _final_url(origin: Origin, trust: Trust) -> str:
    url = origin.place
    for _ in range(_MAX_REDIRECTS):
        with _connect(url, trust) as connection:
            target = _Enquiry(connection, url, origin).redirect()
        if target is None:
            return url
        if urlsplit(target).scheme not in ("rtsp", "rtsps"):
            raise NoVideoError("it redirects to something other than RTSP", "Check its URL.")
        url = target
    raise NoVideoError("it redirects without end", "Check its URL.")


def _connect(url: str, trust: Trust) -> socket.socket:
    host, port = address_of(url)

    def plain() -> socket.socket:
        return socket.create_connection((host, port), TIMEOUT_S)

    if urlsplit(url).scheme == "rtsp":
        return plain()
    return trust.connect(lambda context: context.wrap_socket(plain(), server_hostname=host))


class _Enquiry:
    """The first requests of an RTSP session, which are those that servers redirect."""

    def __init__(self, connection: socket.socket, url: str, origin: Origin) -> None:
        self._connection = connection
        self._replies = connection.makefile("rb")
        self._url = url
        self._origin = origin
        self._sequence = 0

    def redirect(self) -> str | None:
        """Return where the server redirects to. FFmpeg gets any other answer again."""
        with self._replies:
            for method in ("OPTIONS", "DESCRIBE"):
                status, headers = self._ask(method)
                if status == HTTPStatus.UNAUTHORIZED and self._origin.logs_in_at(self._url):
                    challenges = headers.get_all("WWW-Authenticate", [])
                    login = authorization(self._origin, challenges, method, self._url)
                    status, headers = self._ask(method, login)
                if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
                    return headers.get("Location", "").strip()
                if status != HTTPStatus.OK:
                    break
        return None

    def _ask(self, method: str, login: str | None = None) -> tuple[int, Message]:
        self._sequence += 1
        lines = [f"{method} {self._url} RTSP/1.0", f"CSeq: {self._sequence}"]
        lines += ["User-Agent: fedprompt", "Accept: application/sdp"]
        if login:
            lines.append(f"Authorization: {login}")
        self._connection.sendall("\r\n".join([*lines, "", ""]).encode())
        words = self._replies.readline(_MAX_LINE_BYTES).split()
        if len(words) < 2 or not words[0].startswith(b"RTSP/"):
            raise NoVideoError("it does not answer in RTSP", "Check its scheme and its port.")
        headers = parse_headers(self._replies)
        self._replies.read(min(int(headers.get("Content-Length", 0)), _MAX_BODY_BYTES))
        return int(words[1]), headers


@contextmanager
def _tunnel_to(server: socket.socket) -> Iterator[int]:
    """Give a loopback port, whose one connection is relayed over the verified TLS to `server`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(_POLL_S)
        port = listener.getsockname()[1]
        # A supervisor of its own: the tunnel's end shows as the end of the camera's stream.
        step = partial(_serve, listener, server)
        with Supervisor().running("TLS tunnel", step, patience_s=2 * _POLL_S):
            yield port


def _serve(listener: socket.socket, server: socket.socket, worker: Worker) -> None:
    try:
        client, _ = listener.accept()
    except TimeoutError:
        return
    listener.close()
    with client, selectors.DefaultSelector() as selector, suppress(OSError, EOFError):
        selector.register(client, selectors.EVENT_READ, (client, server))
        selector.register(server, selectors.EVENT_READ, (server, client))
        while not worker.stopping.is_set():
            for ready, _ in selector.select(_POLL_S):
                _pass_on(*ready.data)
    worker.stopping.set()


def _pass_on(sender: socket.socket, receiver: socket.socket) -> None:
    sender.setblocking(False)
    try:
        data = sender.recv(_CHUNK_BYTES)
    except (ssl.SSLWantReadError, BlockingIOError):  # part of a record, or one of TLS's own
        return
    if not data:
        raise EOFError
    receiver.settimeout(TIMEOUT_S)
    receiver.sendall(data)

"""HTTP for FFmpeg, by httpx, so that each request's certificate and login are checked.

Requests go to httpx's transport, because its client would log every URL.
"""

import io
import re
import ssl
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx

from fedprompt.edge_runtime.video.sources import timing
from fedprompt.edge_runtime.video.sources.credentials import Trust, authorization
from fedprompt.edge_runtime.video.sources.failures import NoVideoError, refusal
from fedprompt.edge_runtime.video.sources.origin import Origin
from fedprompt.edge_runtime.video.sources.timing import Watchdog

MAX_WHOLE_BYTES = 32 << 20  # of a snapshot, a playlist or an encrypted segment

_MAX_REDIRECTS = 5
_MAX_HEAD_BYTES = 1 << 16
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_VALID_HEADER = re.compile(
    rb"content-length:\s*\d+\s*|transfer-encoding:\s*chunked\s*"
    rb"|(?!content-length:|transfer-encoding:)([\w!#$%&'*+.^`|~-]+:|[ \t])[^\0]*",
    re.IGNORECASE,
)
_HEADERS = {"User-Agent": "fedprompt", "Accept-Encoding": "identity", "Connection": "close"}


class Body(io.RawIOBase):
    """A response, whose bytes are read as they arrive."""

    def __init__(self, response: httpx.Response) -> None:
        self.url = str(response.url)
        self.is_partial = response.status_code == HTTPStatus.PARTIAL_CONTENT
        self.media_type = response.headers.get("Content-Type", "").split(";")[0].strip().lower()
        length = response.headers.get("Content-Length")
        is_chunked = "Transfer-Encoding" in response.headers
        self.length = None if length is None or is_chunked else int(length)
        self._response = response
        self._pieces = response.iter_raw()
        self._unread = b""

    def peek(self) -> bytes:
        """Return the next bytes without taking them. They are empty at the end."""
        try:
            self._unread = self._unread or next(self._pieces, b"")
        except httpx.RemoteProtocolError:
            if self.length is None:  # otherwise the reader sees for itself that it is short
                raise
        return self._unread

    def read(self, size: int = -1) -> bytes:
        data = self.peek() if size < 0 else self.peek()[:size]
        self._unread = self._unread[len(data) :]
        return data

    def read_whole(self, limit: int = MAX_WHOLE_BYTES) -> bytes:
        """Read to the end or to the limit, and hang up."""
        content = bytearray()
        with self:
            while len(content) < limit and (data := self.read(limit - len(content))):
                content += data
        return bytes(content)

    def close(self) -> None:
        self._response.close()
        super().close()


class WebClient:
    """One connection's requests. FFmpeg's callbacks must not raise, so `failure` keeps errors."""

    def __init__(self, origin: Origin, trust: Trust, watchdog: Watchdog) -> None:
        self.watchdog = watchdog
        self.failure: NoVideoError | None = None
        self._origin = origin
        self._trust = trust
        self._cookies = httpx.Cookies()

    def get(self, url: str, offset: int = 0) -> Body:
        """Follow redirects, and log in only where the user's own URL leads."""
        headers = _HEADERS | ({"Range": f"bytes={offset}-"} if offset else {})
        place = httpx.URL(url)
        for _ in range(_MAX_REDIRECTS):
            response = self._get_logging_in(place, headers)
            if response.is_success:
                return Body(response)
            response.close()
            if not (response.is_redirect and "Location" in response.headers):
                raise refusal(response.status_code)
            place = place.join(response.headers["Location"])
        raise NoVideoError("it redirects without end", "Check its URL.")

    def _get_logging_in(self, url: httpx.URL, headers: dict[str, str]) -> httpx.Response:
        if url.scheme not in ("http", "https"):
            raise NoVideoError("it points to something other than HTTP", "Check its URL.")
        response = self._trust.connect(partial(self._send, url, headers))
        if response.status_code == HTTPStatus.UNAUTHORIZED and self._origin.logs_in_at(str(url)):
            response.close()
            challenges = response.headers.get_list("WWW-Authenticate")
            if login := authorization(self._origin, challenges, "GET", url.raw_path.decode()):
                headers = headers | {"Authorization": login}
                return self._trust.connect(partial(self._send, url, headers))
        return response

    def _send(self, url: httpx.URL, headers: dict[str, str], tls: ssl.SSLContext) -> httpx.Response:
        request = httpx.Request(
            "GET",
            url,
            headers=httpx.Headers(headers, encoding="latin-1"),
            cookies=self._cookies,
            extensions={"timeout": httpx.Timeout(timing.TIMEOUT_S).as_dict(), "trace": _be_lenient},
        )
        would_show_login = url.scheme == "http" and self._origin.logs_in_at(str(url))
        proxy = None if would_show_login else _proxy_for(url)
        response = httpx.HTTPTransport(tls, proxy=proxy).handle_request(request)
        response.request = request
        self._cookies.extract_cookies(response)
        return response


def _be_lenient(event: str, details: dict[str, Any]) -> None:
    """Drop the malformed header lines of a new connection. Cameras send them, and httpx balks."""
    if not event.endswith(("connect_tcp.complete", "start_tls.complete")):
        return
    stream = details["return_value"]
    read = stream.read

    def read_head(max_bytes: int, timeout: float | None = None) -> bytes:
        stream.read = read
        data = b""
        while not (end := _END_OF_HEAD.search(data)):
            if len(data) > _MAX_HEAD_BYTES or not (more := read(max_bytes, timeout)):
                return data
            data += more
        status, *lines = data[: end.start()].split(b"\n")
        return b"\n".join([status, *filter(_VALID_HEADER.fullmatch, lines)]) + data[end.start() :]

    stream.read = read_head


def _proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    """Return the proxy that the environment names for this URL, if any."""
    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return httpx.Proxy(proxy if "://" in proxy else f"http://{proxy}")

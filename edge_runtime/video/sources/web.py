"""HTTP for FFmpeg to read from, with every request's certificate and login under our control."""

import io
import re
import ssl
from collections.abc import Mapping
from functools import partial
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from http.cookiejar import CookieJar
from urllib import request
from urllib.parse import urljoin, urlsplit

from fedprompt.edge_runtime.video.sources.failures import NoVideoError, explained, refusal
from fedprompt.edge_runtime.video.sources.logins import authorization
from fedprompt.edge_runtime.video.sources.origin import Origin
from fedprompt.edge_runtime.video.sources.timing import PATIENCE_S, Watchdog
from fedprompt.edge_runtime.video.sources.tls import Trust
from fedprompt.edge_runtime.video.sources.urls import escaped, may_share_login

_MAX_REDIRECTS = 5
_MAX_PLAYLIST_BYTES = 16 << 20
_SKIP_BYTES = 1 << 18  # reading on is quicker than a new request, up to about here
_ATTEMPTS = 3  # to go on with a download that broke off
_PLAYLIST_START = b"#EXTM3U"
_PLAYLIST_LINK = re.compile(r'^[^#\s].*?(?=\s*$)|(?<=URI=")[^"]+', re.MULTILINE)


class WebClient:
    """One connection's requests. FFmpeg's callbacks must not raise, so `failure` keeps errors."""

    def __init__(self, origin: Origin, trust: Trust, watchdog: Watchdog) -> None:
        self.watchdog = watchdog
        self.failure: NoVideoError | None = None
        self._origin = origin
        self._trust = trust
        self._cookies = CookieJar()

    def get(self, url: str, offset: int = 0) -> HTTPResponse:
        """Follow redirects, and log in only where the user's own URL leads."""
        headers = {"User-Agent": "fedprompt"}
        if offset:
            headers["Range"] = f"bytes={offset}-"
        for _ in range(_MAX_REDIRECTS):
            response = self._get_logging_in(url, headers)
            if response.status < HTTPStatus.MULTIPLE_CHOICES:
                return response
            response.close()
            if response.status >= HTTPStatus.BAD_REQUEST or "Location" not in response.headers:
                raise refusal(response.status)
            url = urljoin(url, response.headers["Location"])
        raise NoVideoError("it redirects without end", "Check its URL.")

    def open_part(self, url: str, _flags: int, options: Mapping[str, str]) -> io.IOBase:
        """A playlist or a segment that FFmpeg asks for. One that fails is empty, and is skipped."""
        try:
            if url.startswith("crypto"):
                raise NoVideoError("its HLS segments are encrypted", "Use https:// in its place.")
            self.watchdog.check()
            offset = int(options.get("offset", 0))
            response = self.get(url, offset)
            if is_playlist(response):
                return read_playlist(response)
            return Download(self, response, offset, may_seek=False)
        except Exception as error:
            self.failure = explained(error)
            return io.BytesIO()

    def _get_logging_in(self, url: str, headers: dict[str, str]) -> HTTPResponse:
        if urlsplit(url).scheme not in ("http", "https"):
            raise NoVideoError("it points to something other than HTTP", "Check its URL.")
        asked = request.Request(escaped(url), headers=headers)
        response = self._trust.connect(partial(self._send, asked))
        has_login = self._origin.user is not None and may_share_login(self._origin.place, url)
        if response.status != HTTPStatus.UNAUTHORIZED or not has_login:
            return response
        response.close()
        challenges = response.headers.get_all("WWW-Authenticate", [])
        if login := authorization(self._origin, challenges, "GET", asked.selector):
            asked = request.Request(asked.full_url, headers=headers | {"Authorization": login})
            return self._trust.connect(partial(self._send, asked))
        return response

    def _send(self, asked: request.Request, context: ssl.SSLContext) -> HTTPResponse:
        opener = request.OpenerDirector()  # the usual one follows redirects, and opens local files
        opener.add_handler(request.ProxyHandler())
        opener.add_handler(request.HTTPHandler())
        opener.add_handler(request.HTTPSHandler(context=context))
        opener.add_handler(request.HTTPCookieProcessor(self._cookies))
        return opener.open(asked, timeout=PATIENCE_S)


class Download(io.RawIOBase):
    """A response as a file. With a known length, it goes on after a break, and can seek."""

    def __init__(
        self, client: WebClient, response: HTTPResponse, offset: int = 0, *, may_seek: bool = True
    ) -> None:
        self._client = client
        self._url = response.url
        self._may_seek = may_seek
        self._position = offset
        self._take(response, offset)
        self.length = None if response.length is None else self._received + response.length

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._may_seek and self.length is not None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.length or 0}
        self._position = starts[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        if self.length is not None and self._position >= self.length:
            return b""
        try:
            data = self._read_on(size) if self.length is None else self._read_resuming(size)
        except Exception as error:
            self._client.failure = explained(error)
            self.length = self._position  # FFmpeg asks again, and must not wait again
            return b""
        self._position += len(data)
        return data

    def close(self) -> None:
        self._response.close()
        super().close()

    def _read_resuming(self, size: int) -> bytes:
        for attempt in range(_ATTEMPTS):
            ahead = self._position - self._received
            try:
                if attempt or ahead < 0 or (ahead > _SKIP_BYTES and self._may_have_ranges):
                    self._response.close()
                    self._take(self._client.get(self._url, self._position), self._position)
                if data := self._read_on(size):
                    return data
            except (OSError, HTTPException):
                self._client.watchdog.rest(attempt)
        raise NoVideoError("the download breaks off")

    def _read_on(self, size: int) -> bytes:
        while (ahead := self._position - self._received) > 0:
            if not self._receive(min(ahead, _SKIP_BYTES)):
                return b""
        return self._receive(size)

    def _receive(self, size: int) -> bytes:
        self._client.watchdog.check()
        data = self._response.read1(size)
        self._received += len(data)
        return data

    def _take(self, response: HTTPResponse, offset: int) -> None:
        """A server that knows no ranges sends everything from the start."""
        is_partial = response.status == HTTPStatus.PARTIAL_CONTENT
        self._response = response
        self._received = offset if is_partial else 0
        self._may_have_ranges = is_partial or not offset


def is_playlist(response: HTTPResponse) -> bool:
    return response.peek(len(_PLAYLIST_START)).startswith(_PLAYLIST_START)


def read_playlist(response: HTTPResponse) -> io.BytesIO:
    """With its links made absolute, as FFmpeg does not learn where redirects have led."""
    with response:
        text = response.read(_MAX_PLAYLIST_BYTES).decode(errors="replace")
    text = _PLAYLIST_LINK.sub(lambda link: urljoin(response.url, link[0]), text)
    playlist = io.BytesIO(text.encode())
    playlist.name = response.url  # from where FFmpeg reloads it
    return playlist

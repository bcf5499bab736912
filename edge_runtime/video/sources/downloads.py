"""HTTP's downloads, snapshots and HLS as files for FFmpeg. Their client keeps any error."""

import base64
import io
import re
from collections.abc import Mapping
from urllib.parse import urljoin

import av
import httpx

from fedprompt.edge_runtime.video.sources.failures import NoVideoError, explained
from fedprompt.edge_runtime.video.sources.web import MAX_WHOLE_BYTES, Body, WebClient

_SNAPSHOT_REST_S = 0.1
_SKIP_BYTES = 1 << 18  # reading on is quicker than a new request, up to about here
_ATTEMPTS = 3  # to go on with a download that broke off

_PLAYLIST_START = b"#EXTM3U"
_PLAYLIST_LINK = re.compile(r'^[^#\s].*?(?=\s*$)|(?<=URI=")[^"]+', re.MULTILINE)


class Download(io.RawIOBase):
    """A response as a file. With a known length, it goes on after a break, and can seek."""

    def __init__(
        self, client: WebClient, response: Body, offset: int = 0, *, may_seek: bool = True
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
            except httpx.TransportError:
                self._client.watchdog.rest(attempt)
        raise NoVideoError("the download breaks off")

    def _read_on(self, size: int) -> bytes:
        while (ahead := self._position - self._received) > 0:
            if not self._receive(min(ahead, _SKIP_BYTES)):
                return b""
        return self._receive(size)

    def _receive(self, size: int) -> bytes:
        self._client.watchdog.check()
        data = self._response.read(size)
        self._received += len(data)
        return data

    def _take(self, response: Body, offset: int) -> None:
        """A server that knows no ranges sends everything from the start."""
        self._response = response
        self._received = offset if response.is_partial else 0
        self._may_have_ranges = response.is_partial or not offset


class Snapshots(io.RawIOBase):
    """A URL that gives one picture for each request, as an endless file of pictures."""

    def __init__(self, client: WebClient, response: Body) -> None:
        self._client = client
        self._url = response.url
        self._picture = io.BytesIO(response.read_whole())

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if data := self._picture.read(size):
            return data
        try:
            self._client.watchdog.rest(_SNAPSHOT_REST_S)
            self._client.watchdog.check()
            self._picture = io.BytesIO(self._client.get(self._url).read_whole())
        except Exception as error:
            self._client.failure = explained(error)
        return self._picture.read(size)


def open_part(client: WebClient, url: str, _flags: int, options: Mapping[str, str]) -> io.IOBase:
    """Open a playlist or a segment that FFmpeg asks for. One that fails is empty, so skipped."""
    try:
        client.watchdog.check()
        offset = int(options.get("offset", 0))
        if url.startswith("crypto+"):
            size = int(options.get("end_offset", offset + MAX_WHOLE_BYTES)) - offset
            response = client.get(url.removeprefix("crypto+"), offset)
            return _decrypted(response.read_whole(min(size, MAX_WHOLE_BYTES)), options)
        response = client.get(url, offset)
        if is_playlist(response):
            return read_playlist(response)
        return Download(client, response, offset, may_seek=False)
    except Exception as error:
        client.failure = explained(error)
        return io.BytesIO()


def is_playlist(response: Body) -> bool:
    return response.peek().startswith(_PLAYLIST_START)


def read_playlist(response: Body) -> io.BytesIO:
    """Read it with absolute links, as FFmpeg does not learn where redirects have led."""
    text = response.read_whole().decode(errors="replace")
    text = _PLAYLIST_LINK.sub(lambda link: urljoin(response.url, link[0]), text)
    playlist = io.BytesIO(text.encode())
    playlist.name = response.url  # from where FFmpeg reloads it
    return playlist


def _decrypted(segment: bytes, options: Mapping[str, str]) -> io.BytesIO:
    """Undo HLS's AES-128 with FFmpeg's own cipher, which reads from nothing but a URL."""
    url = f"crypto+data:video/mp2t;base64,{base64.b64encode(segment).decode()}"
    settings = {"key": options["key"], "iv": options["iv"], "protocol_whitelist": "crypto,data"}
    with av.open(url, format="data", container_options=settings) as plain:
        return io.BytesIO(b"".join(map(bytes, plain.demux())))

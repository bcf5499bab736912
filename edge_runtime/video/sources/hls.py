"""The playlists, keys and segments of HLS, fetched for FFmpeg."""

import base64
import io
import re
from collections.abc import Mapping
from http.client import HTTPResponse
from urllib.parse import urljoin

import av

from fedprompt.edge_runtime.video.sources.downloads import MAX_WHOLE_BYTES, Download
from fedprompt.edge_runtime.video.sources.failures import explained
from fedprompt.edge_runtime.video.sources.web import WebClient

_PLAYLIST_START = b"#EXTM3U"
_PLAYLIST_LINK = re.compile(r'^[^#\s].*?(?=\s*$)|(?<=URI=")[^"]+', re.MULTILINE)


def open_part(client: WebClient, url: str, _flags: int, options: Mapping[str, str]) -> io.IOBase:
    """A playlist or a segment that FFmpeg asks for. One that fails is empty, and is skipped."""
    try:
        client.watchdog.check()
        offset = int(options.get("offset", 0))
        if url.startswith("crypto+"):
            with client.get(url.removeprefix("crypto+"), offset) as response:
                size = int(options.get("end_offset", offset + MAX_WHOLE_BYTES)) - offset
                return _decrypted(response.read(min(size, MAX_WHOLE_BYTES)), options)
        response = client.get(url, offset)
        if is_playlist(response):
            return read_playlist(response)
        return Download(client, response, offset, may_seek=False)
    except Exception as error:
        client.failure = explained(error)
        return io.BytesIO()


def is_playlist(response: HTTPResponse) -> bool:
    return response.peek(len(_PLAYLIST_START)).startswith(_PLAYLIST_START)


def read_playlist(response: HTTPResponse) -> io.BytesIO:
    """With its links made absolute, as FFmpeg does not learn where redirects have led."""
    with response:
        text = response.read(MAX_WHOLE_BYTES).decode(errors="replace")
    text = _PLAYLIST_LINK.sub(lambda link: urljoin(response.url, link[0]), text)
    playlist = io.BytesIO(text.encode())
    playlist.name = response.url  # from where FFmpeg reloads it
    return playlist


def _decrypted(segment: bytes, options: Mapping[str, str]) -> io.BytesIO:
    """HLS's AES-128, by FFmpeg's own cipher, which reads from nothing but a URL."""
    url = f"crypto+data:video/mp2t;base64,{base64.b64encode(segment).decode()}"
    settings = {"key": options["key"], "iv": options["iv"], "protocol_whitelist": "crypto,data"}
    with av.open(url, format="data", container_options=settings) as plain:
        return io.BytesIO(b"".join(map(bytes, plain.demux())))

"""The playlists, keys and segments of HLS, fetched for FFmpeg."""

import base64
import io
import re
from collections.abc import Mapping
from urllib.parse import urljoin

import av

from fedprompt.edge_runtime.video.sources.downloads import Download
from fedprompt.edge_runtime.video.sources.failures import explained
from fedprompt.edge_runtime.video.sources.web import MAX_WHOLE_BYTES, Body, WebClient

_PLAYLIST_START = b"#EXTM3U"
_PLAYLIST_LINK = re.compile(r'^[^#\s].*?(?=\s*$)|(?<=URI=")[^"]+', re.MULTILINE)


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

"""One connection to a stream, a local camera or a recording on a web server."""

import io
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial

import av

from fedprompt.edge_runtime.video.sources import timing
from fedprompt.edge_runtime.video.sources.credentials import Trust
from fedprompt.edge_runtime.video.sources.decoding import Decoder, open_container
from fedprompt.edge_runtime.video.sources.downloads import (
    Download,
    Snapshots,
    is_playlist,
    open_part,
    read_playlist,
)
from fedprompt.edge_runtime.video.sources.failures import NoVideoError
from fedprompt.edge_runtime.video.sources.origin import Origin, with_login
from fedprompt.edge_runtime.video.sources.rtsp import playable_url, rtsp_options
from fedprompt.edge_runtime.video.sources.timing import Watchdog
from fedprompt.edge_runtime.video.sources.web import Body, WebClient

_QUICK_START = {"analyzeduration": "1000000"}  # microseconds
_WEB_OPTIONS = {"protocol_whitelist": "none"}  # FFmpeg opens nothing by itself
_HLS_OPTIONS = {
    "live_start_index": "-1",  # the newest segment
    "extension_picky": "0",  # it guards local files, which are out of reach
    "http_persistent": "0",  # these two need FFmpeg's own HTTP
    "http_multiple": "0",
}
_JPEG_OPTIONS = {"probesize": "32"}  # or dozens of pictures would be held to guess at their rate
_OPTIONS_OF_KINDS: dict[str | None, dict[str, str]] = {
    "hls": _HLS_OPTIONS,
    "mjpeg": _JPEG_OPTIONS,
    "mpjpeg": _JPEG_OPTIONS,
}


@dataclass(frozen=True)
class OpenVideo:
    """An open video track, and what has been learnt about it."""

    decoder: Decoder
    is_recording: bool = False
    web: WebClient | None = None

    @property
    def failure(self) -> NoVideoError | None:
        """An error that FFmpeg took for the end of its input."""
        return self.web.failure if self.web else None


@contextmanager
def connect(
    origin: Origin, trust: Trust, hardware: str | None, watchdog: Watchdog
) -> Iterator[OpenVideo]:
    with ExitStack() as stack:
        if origin.scheme in ("http", "https"):
            yield _connect_web(origin, WebClient(origin, trust, watchdog), hardware, stack)
            return
        url = origin.place
        options = _QUICK_START
        if origin.scheme in ("rtsp", "rtsps"):
            url = stack.enter_context(playable_url(origin, trust))
            options = rtsp_options(origin)
        elif origin.user is not None:
            url = with_login(url, origin.url_login)
        container = open_container(
            url,
            hardware,
            format="v4l2" if origin.is_camera else None,
            container_options=options,
            timeout=timing.TIMEOUT_S,
        )
        yield OpenVideo(Decoder(stack.enter_context(container), hardware))


@cache
def has_srt() -> bool:
    """Whether FFmpeg has SRT. It looks that up before it finds it forbidden, so nothing opens."""
    try:
        av.open("srt:", container_options={"protocol_whitelist": "none"}).close()
    except av.FFmpegError as error:
        return not isinstance(error, av.ProtocolNotFoundError)
    return True


def _connect_web(
    origin: Origin, web: WebClient, hardware: str | None, stack: ExitStack
) -> OpenVideo:
    file, kind = _as_file(web, stack.enter_context(web.get(origin.place)))
    stack.enter_context(file)
    is_file = kind is None and file.seekable()
    options = _WEB_OPTIONS | _OPTIONS_OF_KINDS.get(kind, {})
    if is_file:
        hardware = None  # it may be a turned video, whose turn would be lost
        web.watchdog.allow(math.inf)  # its index may be at the end of a long download
    else:
        options |= _QUICK_START
    if kind == "hls":
        web.watchdog.allow(timing.LONG_TIMEOUT_S)
    try:
        container = open_container(
            file,
            hardware,
            format=kind,
            container_options=options,
            io_open=partial(open_part, web),
            timeout=timing.LONG_TIMEOUT_S if kind == "hls" else None,
        )
    except av.FFmpegError as error:
        raise web.failure or error from None
    stack.enter_context(container)
    if web.failure and not container.streams.video:
        raise web.failure
    decoder = Decoder(container, hardware)
    if kind == "hls":
        _download_video_only(decoder)
    return OpenVideo(decoder, is_file or _declares_its_length(decoder), web)


def _as_file(web: WebClient, response: Body) -> tuple[io.IOBase, str | None]:
    """Wrap a response as a file. Name its format too, where FFmpeg would not find that."""
    if response.media_type.startswith("multipart/"):
        return Download(web, response, may_seek=False), "mpjpeg"
    if response.media_type == "image/jpeg" and response.length:
        return Snapshots(web, response), "mjpeg"
    if is_playlist(response):
        return read_playlist(response), "hls"
    return Download(web, response), None


def _download_video_only(decoder: Decoder) -> None:
    for stream in decoder.container.streams:
        if stream.index != decoder.stream.index:
            stream.discard = av.stream.Discard.all


def _declares_its_length(decoder: Decoder) -> bool:
    """Whether it has an end, as finished HLS does. A live MP4 declares its first fragment's."""
    if "mp4" in decoder.container.format.name:
        return decoder.stream.frames > 0
    return bool(decoder.container.duration)

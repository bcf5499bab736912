"""One connection to a stream, a local camera or a recording on a web server."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache

import av
from av.container import InputContainer

from fedprompt.edge_runtime.video.sources import timing
from fedprompt.edge_runtime.video.sources.decoding import open_container, video_track
from fedprompt.edge_runtime.video.sources.failures import NoVideoError
from fedprompt.edge_runtime.video.sources.hardware import Hardware
from fedprompt.edge_runtime.video.sources.origin import Origin
from fedprompt.edge_runtime.video.sources.rtsp import playable_url, rtsp_options
from fedprompt.edge_runtime.video.sources.timing import Watchdog
from fedprompt.edge_runtime.video.sources.tls import Trust
from fedprompt.edge_runtime.video.sources.urls import with_login
from fedprompt.edge_runtime.video.sources.web import Download, WebClient, is_playlist, read_playlist

_QUICK_START = {"analyzeduration": "1000000"}  # microseconds
_WEB_OPTIONS = {"protocol_whitelist": "none"}  # FFmpeg opens nothing by itself
_HLS_OPTIONS = {
    "live_start_index": "-1",  # the newest segment
    "extension_picky": "0",  # it guards local files, which are out of reach
    "http_persistent": "0",  # these two need FFmpeg's own HTTP
    "http_multiple": "0",
}


@dataclass(frozen=True)
class Connection:
    """An open container, and what has been learnt about it."""

    container: InputContainer
    is_recording: bool = False
    web: WebClient | None = None

    @property
    def comes_in_bursts(self) -> bool:
        return self.container.format.name == "hls"

    @property
    def failure(self) -> NoVideoError | None:
        """An error that FFmpeg took for the end of its input."""
        return self.web.failure if self.web else None


@contextmanager
def connect(
    origin: Origin, trust: Trust, hardware: Hardware, watchdog: Watchdog
) -> Iterator[Connection]:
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
            timeout=watchdog.patience_s,
        )
        yield Connection(stack.enter_context(container))


@cache
def has_srt() -> bool:
    """FFmpeg looks a protocol up before it finds it forbidden, so nothing is opened."""
    try:
        av.open("srt:", container_options={"protocol_whitelist": "none"}).close()
    except av.FFmpegError as error:
        return not isinstance(error, av.ProtocolNotFoundError)
    return True


def _connect_web(
    origin: Origin, web: WebClient, hardware: Hardware, stack: ExitStack
) -> Connection:
    response = stack.enter_context(web.get(origin.place))
    is_mjpeg = response.headers.get_content_maintype() == "multipart"
    is_hls = is_playlist(response)
    is_file = response.length is not None and not is_hls and not is_mjpeg
    options = _WEB_OPTIONS if is_file else _WEB_OPTIONS | _QUICK_START
    kind = "mpjpeg" if is_mjpeg else None
    if is_hls:
        kind = "hls"
        options = options | _HLS_OPTIONS
        web.watchdog.patience_s = timing.SEGMENT_PATIENCE_S
    elif is_file:
        web.watchdog.patience_s = math.inf  # its index may be at the end of a long download
    file = read_playlist(response) if is_hls else Download(web, response, may_seek=is_file)
    stack.enter_context(file)
    try:
        container = open_container(
            file,
            hardware,
            format=kind,
            container_options=options,
            io_open=web.open_part,
            timeout=web.watchdog.patience_s if is_hls else None,
        )
    except av.FFmpegError as error:
        raise web.failure or error from None
    stack.enter_context(container)
    if web.failure and not container.streams.video:
        raise web.failure
    if is_hls:
        _download_video_only(container)
    return Connection(container, is_file or _declares_its_length(container), web)


def _download_video_only(container: InputContainer) -> None:
    wanted = video_track(container)
    for stream in container.streams:
        if stream.index != wanted.index:
            stream.discard = av.stream.Discard.all


def _declares_its_length(container: InputContainer) -> bool:
    """As finished HLS does. A live, fragmented MP4 declares that of its first fragment."""
    return bool(container.duration) and "mp4" not in container.format.name

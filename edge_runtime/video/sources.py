"""Frames from files, streams and local cameras, through FFmpeg."""

import logging
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import av

from fedprompt.core.errors import FedPromptError
from fedprompt.core.mqtt.topics import checked_name
from fedprompt.core.reminders import Reminders
from fedprompt.edge_runtime.video.frames import Frame

log = logging.getLogger(__name__)

MAX_SOURCES = 32

_SCHEMES = ("rtsp", "rtsps", "rtmp", "srt", "http", "https")
_TIMEOUT_S, _RETRY_S = 10.0, 1.0
_USUAL_RATE = 25
# Before release 19, PyAV stops at a title that is not UTF-8 unless it is told otherwise.
_IS_STRICT = int(av.__version__.partition(".")[0]) < 19
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if _IS_STRICT else {}


class Source(Protocol):
    name: str
    is_live: bool
    rate: float  # frames a second
    problem: str | None
    has_ended: bool
    is_connected: bool

    def next_frame(self) -> Frame | None:
        """A file gives None at its end, and a live source while it has nothing new."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Origin:
    name: str
    place: str  # a path or a URL

    @property
    def is_camera(self) -> bool:
        return self.place.startswith(("/dev/video", "/dev/v4l/"))

    @property
    def is_live(self) -> bool:
        return self.is_camera or "://" in self.place

    def open(self, wake: threading.Event) -> Source:
        return LiveSource(self, wake) if self.is_live else FileSource(self)


def parse_sources(typed: Sequence[str]) -> list[Origin]:
    """Each is PLACE or NAME=PLACE. No message repeats a URL, which may hold a password."""
    origins = []
    for position, text in enumerate(map(str.strip, typed), 1):
        named = re.fullmatch(r"([^=/:]+)=\s*(.+)", text)
        if named and ("://" in text or not Path(text).exists()):
            name, place = checked_name(named[1], "camera name"), named[2]
        else:
            name, place = f"camera{position}", text
        scheme, is_url, rest = place.partition("://")
        if is_url and scheme.lower() not in _SCHEMES:
            raise FedPromptError(
                f"--source {name} is a URL of an unknown kind. Use {', '.join(_SCHEMES)} or a path."
            )
        if not is_url and "@" in place and not Path(place).expanduser().exists():
            raise FedPromptError(f"--source {name} is no file. Begin a stream's URL with rtsp://.")
        if is_url:
            place = f"{scheme.lower()}://{rest}"
        elif place.isdecimal():
            place = f"/dev/video{place}"
        origins.append(Origin(name, place))
    if len({origin.name for origin in origins}) < len(origins):
        raise FedPromptError("Two sources have one name. Give each its own, as NAME=SOURCE.")
    if len(origins) > MAX_SOURCES:
        raise FedPromptError(f"One process takes {MAX_SOURCES} sources at most. Start another.")
    return origins


class FileSource:
    """Every frame, as fast as they are taken."""

    is_live = False
    has_ended = False
    is_connected = True
    problem: str | None = None

    def __init__(self, origin: Origin) -> None:
        self.name, self._path = origin.name, Path(origin.place).expanduser()
        remedy = "Give a video file, pictures as img1/%06d.jpg, a URL, or a camera's number."
        try:
            self._container = av.open(f"file:{self._path}", **_ANY_METADATA)
        except av.FFmpegError as error:
            raise FedPromptError(f"Cannot open {self._path}: {error.strerror}. {remedy}") from error
        if not self._container.streams.video or self._container.format.name == "tty":  # text
            raise FedPromptError(f"{self._path} holds no video. {remedy}")
        self.rate = _rate_of(self._container)
        self._start = time.time()
        self._frames, self._count = _decoded(self._container), 0

    def next_frame(self) -> Frame | None:
        try:
            frame = next(self._frames, None)
        except av.FFmpegError as error:
            log.warning("%s ends early, at frame %d: %s", self._path, self._count, error.strerror)
            frame = None
        if frame is None and not self._count:
            raise FedPromptError(f"No frame of {self._path} can be decoded. Copy or convert it.")
        if frame is None:
            self.has_ended = True
            return None
        self._count += 1
        seconds = (self._count - 1) / self.rate
        return Frame(frame, self._count, seconds, self._start + seconds)

    def close(self) -> None:
        self._container.close()


class LiveSource:
    """A thread decodes all the time and keeps the newest frame only, so no delay builds up."""

    is_live = True
    has_ended = False
    is_connected = False
    problem: str | None = None

    def __init__(self, origin: Origin, wake: threading.Event) -> None:
        self.name, self._origin, self._wake = origin.name, origin, wake
        self.rate = float(_USUAL_RATE)
        self._newest: tuple[av.VideoFrame, int, float, int] | None = None
        self._count = self._taken = 0
        self._stop, self._began = threading.Event(), time.monotonic()
        self._thread = threading.Thread(target=self._run, name=self.name, daemon=True)
        self._thread.start()

    def next_frame(self) -> Frame | None:
        if (newest := self._newest) is None or newest[1] == self._taken:
            return None
        self._taken = newest[1]
        return Frame(*newest[:3], time.time(), newest[3])

    def close(self) -> None:
        self._stop.set()
        self._thread.join(1)  # it may be waiting for the network

    def _run(self) -> None:
        reminders, connection = Reminders(log), 0
        while not self._stop.is_set():
            connection += 1
            try:
                self._read(connection)
                cause = "the stream ended"
            except (av.FFmpegError, OSError) as error:
                cause = error.strerror or "no answer"  # its text would hold the URL
            if not self._stop.is_set():
                if self.problem is None:
                    reminders.forget("")
                self.is_connected = False
                self.problem = f"{self.name} gives no video ({cause})."
                reminders.warn("", f"{self.problem} Retrying; check its address and login.")
            self._stop.wait(_RETRY_S)

    def _read(self, connection: int) -> None:
        kind = "v4l2" if self._origin.is_camera else None
        options = {"rtsp_transport": "tcp", "analyzeduration": "1000000"}
        container = av.open(
            self._origin.place, "r", kind, options, timeout=_TIMEOUT_S, **_ANY_METADATA
        )
        with closing(container):
            if not container.streams.video:
                raise OSError(0, "it has no video track")
            self.rate = _rate_of(container)
            for position, frame in enumerate(_decoded(container)):
                if self._stop.is_set():
                    return
                if not position:
                    log.info("%s: connected, %dx%d", self.name, frame.width, frame.height)
                self.is_connected = True
                self.problem, self._count = None, self._count + 1
                self._newest = frame, self._count, time.monotonic() - self._began, connection
                self._wake.set()


def _decoded(container: av.container.InputContainer) -> Iterator[av.VideoFrame]:
    stream = container.streams.video[0]
    for packet in container.demux(stream):
        with suppress(av.InvalidDataError):  # the picture heals at the next key frame
            yield from stream.decode(packet)


def _rate_of(container: av.container.InputContainer) -> float:
    stream = container.streams.video[0]
    return float(stream.average_rate or stream.guessed_rate or _USUAL_RATE)

"""One file of H.264, which plays whenever its writing stops."""

import io
import os
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path

import av
from PIL import Image

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import open_private

_CONTAINERS = {".mp4": "mp4", ".mkv": "matroska", ".mov": "mov"}
_TICK = Fraction(1, 1000)
_KEY_FRAME_INTERVAL = 50
_LONGEST_GAP_S = 5.0  # an outage is cut short
_FRAGMENT_MS = 500  # what a kill can lose
_MP4_OPTIONS = {
    "movflags": "frag_keyframe+empty_moov+default_base_moof",
    "frag_duration": str(_FRAGMENT_MS * 1000),
}
_MATROSKA_OPTIONS = {"cluster_time_limit": str(_FRAGMENT_MS)}


def container_of(path: Path) -> str:
    if not (kind := _CONTAINERS.get(path.suffix.lower())):
        raise FedPromptError(f"Cannot write {path}. End its name in {', '.join(_CONTAINERS)}.")
    return kind


class VideoPart:
    """Written in fragments, each of which reaches the file whole or not at all."""

    def __init__(self, path: Path, size: tuple[int, int], seconds: float) -> None:
        kind = container_of(path)
        self._path = path
        self._file = _MuxerFile(path)
        options = _MATROSKA_OPTIONS if kind == "matroska" else _MP4_OPTIONS
        self._container = av.open(self._file, "w", kind, options | {"flush_packets": "1"})
        encoding = {"preset": "veryfast", "tune": "zerolatency"}
        self._stream = self._container.add_stream("h264", options=encoding)
        encoder = self._stream.codec_context
        encoder.width, encoder.height = (side - side % 2 for side in size)
        encoder.time_base = _TICK
        encoder.gop_size = _KEY_FRAME_INTERVAL
        self._source_s = seconds
        self._played_s = 0.0
        self._tick = -1
        self._header_bytes: int | None = None

    @property
    def was_moved(self) -> bool:
        """As by a rotation."""
        try:
            return not os.path.samestat(self._path.stat(), os.fstat(self._file.disk.fileno()))
        except OSError:
            return True

    def add(self, image: Image.Image, seconds: float) -> bool:
        """Return whether a fragment was written."""
        picture = av.VideoFrame.from_image(image)
        picture.pts = self._next_tick(seconds)
        picture.time_base = _TICK
        self._container.mux(self._stream.encode(picture))
        # The header waits for the first fragment, so that no file is left with nothing to play.
        if self._header_bytes is None:
            self._header_bytes = self._file.size or None
        return self._file.size > (self._header_bytes or 0) and self._file.commit()

    def close(self) -> None:
        with closing(self._file.disk):
            with closing(self._container):
                self._container.mux(self._stream.encode())
            was_moved, stamp = self.was_moved, os.fstat(self._file.disk.fileno())
            self._file.commit()
            if was_moved:  # and given the time from which it expires
                os.utime(self._file.disk.fileno(), ns=(stamp.st_atime_ns, stamp.st_mtime_ns))

    def abandon(self) -> None:
        """After an error. What is on disk stays as it is."""
        with closing(self._file.disk), suppress(av.FFmpegError):
            self._container.close()

    def _next_tick(self, seconds: float) -> int:
        self._played_s += min(max(seconds - self._source_s, 0), _LONGEST_GAP_S)
        self._source_s = seconds
        self._tick = max(self._tick + 1, round(self._played_s / _TICK))
        return self._tick


class _MuxerFile:
    """What FFmpeg writes to. It sees no error of the disk's, after which it can crash."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.disk = io.FileIO(path, "w", opener=open_private)
        self._is_seekable = self.disk.seekable()
        self._pending: list[tuple[int, bytearray]] = []  # each with its place
        self._position = 0
        self.size = 0

    def seekable(self) -> bool:
        return self._is_seekable

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}
        self._position = origins[whence] + offset
        return self._position

    def write(self, data: bytes) -> int:
        if not self._pending or self._pending[-1][0] + len(self._pending[-1][1]) != self._position:
            self._pending.append((self._position, bytearray()))
        self._pending[-1][1].extend(data)
        self._position += len(data)
        self.size = max(self.size, self._position)
        return len(data)

    def commit(self) -> bool:
        """Return whether there was anything to write. After an error, the file is as before."""
        pending, self._pending = self._pending, []
        if not pending:
            return False
        size = os.fstat(self.disk.fileno()).st_size
        try:
            for position, data in pending:
                if self._is_seekable:
                    self.disk.seek(position)
                while data:
                    del data[: self.disk.write(data)]
        except OSError:
            with suppress(OSError):
                self.disk.truncate(size)
            raise
        return True

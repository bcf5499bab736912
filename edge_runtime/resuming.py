"""Knowing a recording again, and going on with it where an earlier run stopped."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from fedprompt.core.files import reading
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.sources.origin import Origin
from fedprompt.edge_runtime.video.sources.source import Source

log = logging.getLogger(__name__)

_HASHED_BYTES = 1 << 20  # at each end of a file
_SKIPS_FOR_S = 0.2  # at a time, so that other cameras and the watchdog get their turn


class ResumedSource:
    """A source without the frames that are counted already. A stream passes through as it is.

    `begin` is given the number that names the recording, and answers with the seconds to skip.
    """

    def __init__(
        self, source: Source, origin: Origin, begin: Callable[[int], float], wake: threading.Event
    ) -> None:
        self._source = source
        self._origin = origin
        self._begin = begin
        self._wake = wake
        self._from_s: float | None = None
        if not origin.is_live and (path := Path(origin.place)).is_file():
            self._recognise(_ends_of(path))

    def __getattr__(self, name: str) -> object:
        return getattr(self._source, name)

    def next_frame(self) -> Frame | None:
        deadline = time.monotonic() + _SKIPS_FOR_S
        while (frame := self._source.next_frame()) and not self._source.is_live:
            if self._from_s is None:  # a URL or a folder, which may hold another one next time
                self._recognise(self._origin.place.encode() + frame.pixels.tobytes())
            if not self._from_s or frame.seconds > self._from_s:
                break
            if time.monotonic() > deadline:
                self._wake.set()
                return None
        return frame

    def _recognise(self, content: bytes) -> None:
        """The same file is another recording under another camera, or at another start."""
        origin = self._origin
        named = repr((origin.name, origin.start and origin.start.timestamp())).encode()
        digest = hashlib.sha256(named + content).digest()
        self._from_s = self._begin(int.from_bytes(digest[:8], "big") >> 2)
        if self._from_s:
            log.info(
                "%s: going on at %.0f s, where its last run stopped", origin.name, self._from_s
            )


def _ends_of(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        size = path.stat().st_size
        head = file.read(_HASHED_BYTES)
        file.seek(max(size - _HASHED_BYTES, 0))
        return b"%d" % size + head + file.read()

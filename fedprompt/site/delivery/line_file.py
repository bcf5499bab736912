"""Appending lines to a file, so that it never ends in half of one."""

import io
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fedprompt.core.files import open_private, writing

log = logging.getLogger(__name__)

MAX_HELD_BYTES = 8 * 2**20

_LONGEST_LINE = 64 * 1024


class LineFile:
    """What a full disk refuses is held in memory, and written once there is room.

    The file is opened for each write, so it can be rotated at any time. A pipe stays open.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.has_gaps = False
        self._held = bytearray()
        self._lost = 0
        self._pipe: io.FileIO | None = None
        with suppress(OSError):  # the first write reports it
            self._write_held()

    def append(self, lines: str) -> bool:
        """With no lines, it only catches up. Return whether anything was written."""
        if len(self._held) < MAX_HELD_BYTES:
            self._held += lines.encode()
        elif lines:
            self._lost += lines.count("\n")
            self.has_gaps = True
        if not self._held:
            return False
        with writing(self.path):
            self._write_held()
        if self._lost:
            log.warning("%s lacks %d lines, from while it could not grow.", self.path, self._lost)
            self._lost = 0
        return True

    def close(self) -> None:
        try:
            self.append("")
        finally:
            if self._pipe:
                self._pipe.close()

    def _write_held(self) -> None:
        stream, self._pipe = self._pipe or self._opened(), None
        written = 0
        try:
            while written < len(self._held):
                with memoryview(self._held) as held:
                    written += stream.write(held[written:])
        except OSError:
            torn = written - (self._held.rfind(b"\n", 0, written) + 1)
            written -= torn
            if torn and stream.seekable():
                stream.truncate(stream.tell() - torn)
            raise
        else:
            if not stream.seekable():
                self._pipe = stream
        finally:
            self._held = self._held[written:]
            if not self._pipe:
                stream.close()

    def _opened(self) -> io.FileIO:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return io.FileIO(self.path, "a", opener=open_private)


def empty(path: Path) -> None:
    """For an output that each run replaces. A pipe or a device is left alone."""
    with writing(path):
        if path.is_file():
            os.truncate(path, 0)


def mend_last_line(path: Path, is_torn: Callable[[bytes], bool]) -> None:
    """Cut off what a kill or a power cut left of a line. A whole one only gets its newline."""
    if not path.is_file():
        return
    with suppress(OSError), path.open("r+b", buffering=0) as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - _LONGEST_LINE, 0))
        if not (tail := stream.read().rpartition(b"\n")[2]):
            return
        if len(tail) < _LONGEST_LINE and is_torn(tail):
            stream.truncate(size - len(tail))
        else:
            stream.write(b"\n")

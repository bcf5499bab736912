"""Updates that are still arriving: in memory while there is room, and beyond that in files."""

import os
import threading
from pathlib import Path

_MAX_HELD_BYTES = 16 * 2**20


class Spool:
    """Joins the pieces of files. Threads may use it for different files."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[Path, dict[int, memoryview]] = {}  # by file, and then by offset
        self._held_bytes = 0

    def add(self, path: Path, offset: int, data: memoryview) -> None:
        """A piece replaces any earlier one at its offset."""
        with self._lock:
            pieces = self._held.setdefault(path, {})
            self._held_bytes -= len(pieces.pop(offset, b""))
            if self._held_bytes + len(data) <= _MAX_HELD_BYTES:
                pieces[offset] = data
                self._held_bytes += len(data)
                return
        _write(path, {offset: data})

    def finish(self, path: Path, size: int) -> bytes:
        """Once every piece has come: complete the file, and return its content."""
        with self._lock:
            held = self._held.pop(path, {})
            self._held_bytes -= sum(map(len, held.values()))
        # An abandoned transfer may have been longer.
        pieces = {offset: held[offset] for offset in sorted(held) if offset < size}
        is_all_held = sum(map(len, pieces.values())) == size
        if is_all_held:
            content = b"".join(pieces.values())
            pieces = {0: memoryview(content)}
        _write(path, pieces)
        os.truncate(path, size)
        return content if is_all_held else path.read_bytes()


def _write(path: Path, pieces: dict[int, memoryview]) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        for offset, data in pieces.items():
            written = 0
            while written < len(data):
                written += os.pwrite(descriptor, data[written:], offset + written)
    finally:
        os.close(descriptor)

"""Disk space that is held back, as deleting from a gallery needs room for a journal first."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

MAX_RESERVE = 32 << 20  # bytes; a few times the journal of one batch of expiry

_STEP = 256 << 10


class Reserve:
    """A file of zeros beside a gallery. It is as large as the gallery, up to a limit."""

    def __init__(self, gallery: Path) -> None:
        self._gallery = gallery
        self._path = gallery.with_name(f".{gallery.name}.reserve")

    @property
    def wanted(self) -> int:
        """A journal holds each page once at most."""
        return min((size_of(self._gallery) // _STEP + 2) * _STEP, MAX_RESERVE)

    @property
    def free(self) -> int:
        """Bytes on its disk."""
        return shutil.disk_usage(self._path.parent).free

    @property
    def is_tight(self) -> bool:
        """Whether the disk has less room than the reserve is meant to give."""
        return self.free < self.wanted

    def fill(self) -> None:
        """As far as the disk allows."""
        wanted = self.wanted
        if (held := size_of(self._path)) == wanted:
            return
        with suppress(OSError), self._path.open("ab", buffering=0) as file:
            if held > wanted:
                file.truncate(wanted)
            for start in range(held, wanted, _STEP):
                length = min(_STEP, wanted - start)
                if sys.platform == "linux":
                    os.posix_fallocate(file.fileno(), start, length)
                else:
                    file.write(bytes(length))

    def release(self) -> None:
        with suppress(OSError):
            os.truncate(self._path, 0)


def size_of(path: Path) -> int:
    """0 for a file that is not there."""
    try:
        return path.stat().st_size
    except OSError:
        return 0

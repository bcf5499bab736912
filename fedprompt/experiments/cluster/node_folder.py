"""The temporary folder in which one node keeps an experiment's files, for all of its workers."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from fedprompt.core.files import writing

_PREFIX = "fedprompt-node-"


class NodeFolder:
    """Each worker holds a shared lock on it, so a folder that nobody holds can be deleted."""

    def __init__(self, experiment: str) -> None:
        self.path = Path(tempfile.gettempdir(), _PREFIX + experiment)
        with writing(self.path):
            self._hold = _held(self.path)
        for other in self.path.parent.glob(f"{_PREFIX}*"):  # those of killed experiments
            _delete_if_free(other)

    def once(self, name: str, make: Callable[[], None]) -> None:
        """Call `make`, unless a worker on this node has seen it through before."""
        done = self.path / f"{name}.done"
        if done.exists():
            return
        with writing(self.path), FileLock(self.path / f"{name}.lock"):
            if not done.exists():
                make()
                done.touch()

    def leave(self) -> None:
        """The last worker to leave deletes it."""
        os.close(self._hold)
        _delete_if_free(self.path)


def _held(folder: Path) -> int:
    while True:  # another worker may delete it before it is locked
        folder.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            descriptor = os.open(folder, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if folder.exists() and os.path.samestat(os.fstat(descriptor), folder.stat()):
                return descriptor
            os.close(descriptor)


def _delete_if_free(folder: Path) -> None:
    with suppress(OSError):  # it is held, gone, or another user's
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
        finally:
            os.close(descriptor)

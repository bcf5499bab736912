"""A device's state folder. Neither a full disk nor a damaged file may stop the device."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from fedprompt.core.errors import DamagedError, FedPromptError, StorageError
from fedprompt.core.files import flush_to_disk, write_atomically, writing
from fedprompt.core.reminders import Reminders
from fedprompt.formats.prompts import LATEST

log = logging.getLogger(__name__)
T = TypeVar("T")

SERVING = "serving.safetensors"  # the last prompts that passed the device's check
LOCAL = "local.safetensors"

_RETRY_S = 10.0


def served_in(folder: Path) -> Path | None:
    """The prompts that a device last served, or None for the bare backbone."""
    if (folder / SERVING).exists():
        return folder / SERVING
    if not (folder / LATEST).exists():
        raise FedPromptError(f"{folder} holds no prompts. Give the --state of a device that ran.")
    return None if (folder / LOCAL).exists() else folder / LATEST  # or it is an aggregator's


class StateFolder:
    """Reads and writes a device's files, and holds in memory what it cannot write yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problem: str | None = None
        self._unwritten: dict[str, bytes | None] = {}
        self._lock = threading.Lock()
        self._reminders = Reminders(log)
        self._tried_at = 0.0

    def read(self, name: str, load: Callable[[Path], T]) -> T | None:
        path = self.path / name
        try:
            return load(path) if path.exists() else None
        except DamagedError:
            log.warning("%s is damaged. Going on without it.", path)
            return None

    def write(self, name: str, content: bytes | None) -> None:
        """None deletes. What cannot be written now is tried again by `catch_up`."""
        with self._lock:
            self._unwritten[name] = content
            self._flush()

    def catch_up(self) -> None:
        if self.problem and time.monotonic() - self._tried_at >= _RETRY_S:
            with self._lock:
                self._flush()

    def _flush(self) -> None:
        self._tried_at = time.monotonic()
        try:
            for name, content in list(self._unwritten.items()):
                if content is None:
                    with writing(self.path / name):
                        (self.path / name).unlink(missing_ok=True)
                        flush_to_disk(self.path)
                else:
                    write_atomically(self.path / name, content)
                del self._unwritten[name]
        except StorageError as error:
            self.problem = str(error)
            self._reminders.warn("", f"{error} Going on from memory.")
        else:
            self.problem = None

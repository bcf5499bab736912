"""A device's state folder: its prompts, its local tensors, and those of earlier bundles.

Neither a full disk nor a damaged file may stop the device.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

from fedprompt.core.errors import DamagedError, FedPromptError, StorageError
from fedprompt.core.files import flush_to_disk, read_bytes, write_atomically, writing
from fedprompt.core.records import Versioned
from fedprompt.core.reminders import Reminders
from fedprompt.data.class_names import as_prior
from fedprompt.data.crops import Labelled
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import LATEST, Prompts, Update, UpdateHeader
from fedprompt.formats.tensorfile import Tensors, decode_tensors, encode_tensors, prefixed, under
from fedprompt.methods.classifying.base import PRIOR

log = logging.getLogger(__name__)

T = TypeVar("T")

SERVING = "serving.safetensors"  # the last prompts that passed the device's check
LOCAL = "local.safetensors"

_RETRY_S = 10.0

CARRIED = "carried/"  # a prefix among local tensors: what compression has yet to send

_SENT = "sent/"
_KEPT = "kept/"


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


class _Header(Versioned):
    """What is stored beside the local tensors."""

    kind: Literal["local"] = "local"
    fingerprint: str
    update: UpdateHeader | None
    settings: str


@dataclass(frozen=True)
class LocalState:
    """A device's local tensors and its last update. They share one file, so they never part."""

    tensors: Tensors = field(default_factory=dict)
    update: Update | None = None
    settings: str = ""  # the tuning settings that made them, as JSON

    @classmethod
    def load(cls, folder: Path, bundle: Bundle) -> "LocalState":
        path = folder / LOCAL
        if not path.exists():
            return cls()
        remedy = "Delete it to tune afresh, or give another --state."
        header, tensors = decode_tensors(_Header, read_bytes(path), path, remedy)
        if header.fingerprint != bundle.manifest.fingerprint:
            raise FedPromptError(f"{path} was made for another bundle. {remedy}")
        update = Update(header.update, under(_SENT, tensors)) if header.update else None
        return cls(under(_KEPT, tensors), update, header.settings)

    def under_settings(self, settings: str) -> "LocalState":
        """Nothing is sent that other settings made: privacy may have been switched on since."""
        if settings == self.settings:
            return self
        kept = {name: t for name, t in self.tensors.items() if not name.startswith(CARRIED)}
        return LocalState(kept, None, settings)

    def encode(self, bundle: Bundle) -> bytes:
        update = self.update
        header = _Header(
            fingerprint=bundle.manifest.fingerprint,
            update=update.header if update else None,
            settings=self.settings,
        )
        tensors = prefixed(_KEPT, self.tensors) | prefixed(_SENT, update.tensors if update else {})
        return encode_tensors(header, tensors)


def prior_of(bundle: Bundle, items: Sequence[Labelled]) -> Tensors:
    """The class prior that these images give, if the bundle has classes."""
    if not bundle.spec.classes:
        return {}
    return {PRIOR: as_prior(bundle.spec.classes, Counter(item.label for item in items), "The data")}


def adopt_folder(folder: Path, bundle: Bundle) -> None:
    """Set aside the files of another bundle, and bring back this one's, so that none is lost."""
    if not any(any(folder.glob(f"*{name}")) for name in (SERVING, LOCAL)):
        return  # it may be an aggregator's
    ours = bundle.manifest.fingerprint
    for name in (LATEST, SERVING, LOCAL):
        path = folder / name
        with writing(path):
            if (theirs := _fingerprint_of(path)) not in (None, ours):
                kept = path.replace(folder / f"bundle-{theirs}-{name}")
                log.info("%s was made for another bundle. It is kept as %s", name, kept.name)
                flush_to_disk(folder)
            if (earlier := folder / f"bundle-{ours}-{name}").exists() and not path.exists():
                earlier.replace(path)


def _fingerprint_of(path: Path) -> str | None:
    """Read which bundle a file is for. None if it is unreadable, as its own reader will say."""
    try:
        if path.name == LOCAL:
            found = decode_tensors(_Header, read_bytes(path), path)[0].fingerprint
        else:
            found = Prompts.load(path, None).header.fingerprint
    except FedPromptError:
        return None
    return found if found.isalnum() else None

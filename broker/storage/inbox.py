"""The open round's updates on disk, plain or masked. What has been acknowledged is here."""

import hashlib
import logging
import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fedprompt.broker.limits import Limits, admitted, decoded
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import flush_to_disk, read_bytes, write_atomically, writing
from fedprompt.core.records import read_record
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts, Update, max_transfer_bytes
from fedprompt.protocol.mqtt.chunks import Chunk
from fedprompt.protocol.secure.attempt import Attempt
from fedprompt.protocol.secure.fixed_point import Layout, Masked

log = logging.getLogger(__name__)

UPDATES = "updates"  # in the state folder, with a folder for each set of prompts
_SPOOLED = ".spool"
_KEPT = ".safetensors"
_MAX_JUST_CHECKED_BYTES = 16 * 2**20

_MAX_HELD_BYTES = 16 * 2**20

_ATTEMPT = "attempt.json"
_HEADER_BYTES = 4096


class LostUpdateError(FedPromptError):
    """An update that was acknowledged can no longer be read from the disk."""


@dataclass(frozen=True)
class Receipt:
    """The figures of an update that has been checked and stored."""

    size: int
    samples: int
    loss: float | None


class Inbox:
    """The updates tuned from one set of prompts. Threads may use it for different devices."""

    def __init__(self, state: Path, bundle: Bundle, start: Prompts, limits: Limits) -> None:
        self._state = state
        self._folder = state / UPDATES / start.digest
        self._folder_exists = False
        self._spool = Spool()
        self._spooled_paths: dict[str, Path] = {}
        self._just_checked: dict[str, Update] = {}  # which saves reading them to fold them in
        self._bundle = bundle
        self._limits = limits
        self.start = start
        self.max_size = max_transfer_bytes(bundle)

    def spool(self, device: str, chunk: Chunk) -> None:
        """Put a chunk into its place in the device's unchecked update."""
        if (path := self._spooled_paths.get(device)) is None:
            path = self._spooled_paths[device] = self._path(device, _SPOOLED)
        with writing(path):
            if not self._folder_exists:
                self._folder.mkdir(parents=True, exist_ok=True)
                flush_to_disk(self._folder.parent)
                flush_to_disk(self._state)
                self._folder_exists = True
            self._spool.add(path, chunk.offset, chunk.data)

    def check(self, device: str, size: int) -> Receipt:
        """Check what was spooled, and delete it if it is refused."""
        path = self._path(device, _SPOOLED)
        with _deleted_on_error([path]), writing(path):
            content = self._spool.finish(path, size)
            update = self._admitted(content, device)
        self._just_checked.pop(device, None)
        if (len(self._just_checked) + 1) * size <= _MAX_JUST_CHECKED_BYTES:
            self._just_checked[device] = update
        return Receipt(size, update.header.samples, update.header.loss)

    def keep(self, devices: Sequence[str]) -> None:
        """Make checked updates durable. Once this returns, they all survive a power cut."""
        paths = [self._path(device, _SPOOLED) for device in devices]
        with _deleted_on_error(paths), writing(self._folder):
            # Before any is renamed, so that a journal commits once for them all.
            for path in paths:
                flush_to_disk(path)
            for path in paths:
                path.replace(path.with_suffix(_KEPT))
            flush_to_disk(self._folder)

    def update_from(self, device: str) -> Update:
        if update := self._just_checked.pop(device, None):
            return update
        path = self._path(device, _KEPT)
        try:
            return Update.decode(read_bytes(path), path, self._bundle)
        except FedPromptError as error:
            raise LostUpdateError(f"The stored update of {device!r} cannot be read.") from error

    def receipts(self) -> dict[str, Receipt]:
        """Return a receipt for each kept update that can still be read."""
        found = {}
        for path in self._folder.glob(f"*{_KEPT}"):
            try:
                content = read_bytes(path)
                header = Update.decode(content, path, self._bundle).header
            except FedPromptError as error:
                log.warning("%s Its device will be asked for it again.", error)
                continue
            found[header.sender] = Receipt(len(content), header.samples, header.loss)
        with suppress(OSError):  # a kill may have come between their renaming and its sync
            flush_to_disk(self._folder)
        return found

    def _admitted(self, content: bytes, device: str) -> Update:
        return admitted(content, device, self.start, self._bundle, self._limits)

    def _path(self, device: str, suffix: str) -> Path:
        """Named by hash: an id is any text, and some file systems ignore letter case."""
        return self._folder / (hashlib.sha256(device.encode()).hexdigest()[:32] + suffix)


@contextmanager
def _deleted_on_error(paths: Sequence[Path]) -> Iterator[None]:
    try:
        yield
    except Exception:
        for path in paths:
            with suppress(OSError):
                path.unlink()
        raise


class Spool:
    """Joins the pieces of files. Threads may use it for different files."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[Path, dict[int, memoryview]] = {}  # by file, and then by offset
        self._held_bytes = 0

    def add(self, path: Path, offset: int, data: memoryview) -> None:
        """Store a piece, in place of any earlier one at its offset."""
        with self._lock:
            pieces = self._held.setdefault(path, {})
            self._held_bytes -= len(pieces.pop(offset, b""))
            if self._held_bytes + len(data) <= _MAX_HELD_BYTES:
                pieces[offset] = data
                self._held_bytes += len(data)
                return
        _write(path, {offset: data})

    def finish(self, path: Path, size: int) -> bytes:
        """Complete a file once every piece has come, and return its content."""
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


class MaskedInbox(Inbox):
    """The masked updates of one attempt, in a folder that no other attempt reads."""

    def __init__(
        self, state: Path, bundle: Bundle, start: Prompts, layout: Layout, attempt: str
    ) -> None:
        super().__init__(state, bundle, start, Limits())
        self._folder /= attempt
        self._layout = layout
        self._attempt = attempt
        self.max_size = layout.packed_bytes + _HEADER_BYTES

    def masked_by(self, device: str) -> Masked:
        return Masked.from_update(self.update_from(device), self._layout, self._attempt)

    def save(self, attempt: Attempt) -> None:
        """Store this attempt's newest state, or that of the one which takes its place."""
        path = self._folder.parent / _ATTEMPT
        write_atomically(path, attempt.encode())
        with writing(path):
            flush_to_disk(self._state / UPDATES)
            flush_to_disk(self._state)
        if attempt.name != self._attempt:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _admitted(self, content: bytes, device: str) -> Update:
        update = decoded(content, device, self.start, self._bundle)
        Masked.from_update(update, self._layout, self._attempt)
        return update


def stored_attempt(state: Path, start: Prompts) -> Attempt | None:
    """Read the attempt that a stopped process left of the round after `start`, if any."""
    try:
        return read_record(Attempt, state / UPDATES / start.digest / _ATTEMPT)
    except FedPromptError as error:
        log.warning("%s The round begins again.", error)
        return None

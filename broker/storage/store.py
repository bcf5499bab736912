"""The aggregator's state folder. What it has acknowledged is on disk."""

import hashlib
import logging
import os
import secrets
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedprompt.broker.limits import Limits, admitted
from fedprompt.broker.storage.archive import DEFAULT_KEPT_ROUNDS, ROUNDS, Archive
from fedprompt.core.bundle import FIRST_PROMPTS, Bundle
from fedprompt.core.errors import DamagedError, FedPromptError
from fedprompt.core.files import (
    clear_partial_files,
    flush_to_disk,
    read_bytes,
    write_atomically,
    writing,
)
from fedprompt.core.mqtt.chunks import Chunk
from fedprompt.core.prompts import LATEST, Prompts, Update, max_transfer_bytes
from fedprompt.core.records import Versioned, decode_record
from fedprompt.methods import changed_options, options_of

log = logging.getLogger(__name__)

_UPDATES, _SPOOLED, _KEPT = "updates", ".spool", ".safetensors"


class _Invitations(Versioned):
    tuned_from: str  # the digest of the prompts that the round starts from
    devices: list[str]


@dataclass(frozen=True)
class Receipt:
    size: int
    samples: int
    loss: float | None


def first_prompts(bundle: Bundle, run: str, options: Mapping[str, Any]) -> Prompts:
    """The bundle's first prompts, as the start of a run with these options changed."""
    first = Prompts.load(bundle.checked_path(FIRST_PROMPTS), bundle)
    parsed = changed_options(bundle, first, options).model_dump(mode="json")
    header = first.header.model_copy(update={"run": run, "options": parsed})
    return Prompts.create(header, first.tensors)


class Inbox:
    """The updates from one set of prompts. Threads may use it for different devices."""

    def __init__(self, folder: Path, bundle: Bundle, start: Prompts, limits: Limits) -> None:
        self._folder, self._bundle, self._limits = folder / start.digest, bundle, limits
        self.start, self.max_size = start, max_transfer_bytes(bundle)
        self._exists = False

    def spool(self, device: str, chunk: Chunk) -> None:
        path = self._path(device, _SPOOLED)
        with writing(path):
            if not self._exists:
                self._folder.mkdir(parents=True, exist_ok=True)
                for parent in list(self._folder.parents)[:2]:
                    flush_to_disk(parent)
                self._exists = True
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as stream:  # noqa: PTH123
                stream.seek(chunk.offset)
                stream.write(chunk.data)

    def keep(self, device: str, size: int) -> Receipt:
        """Check what was spooled. Once this returns, the update survives a power cut."""
        path = self._path(device, _SPOOLED)
        with writing(path):
            try:
                with path.open("r+b") as stream:
                    stream.truncate(size)  # an abandoned transfer may have been longer
                    content = stream.read(size)
                    update = admitted(content, device, self.start, self._bundle, self._limits)
                    receipt = Receipt(size, update.header.samples, update.header.loss)
                    del content, update  # many threads may be waiting for the disk
                    os.fsync(stream.fileno())
                path.replace(self._path(device, _KEPT))
            finally:
                path.unlink(missing_ok=True)
            flush_to_disk(self._folder)
        return receipt

    def update_from(self, device: str) -> Update:
        path = self._path(device, _KEPT)
        return Update.decode(read_bytes(path), path, self._bundle)

    def receipts(self) -> dict[str, Receipt]:
        """Of the updates that an earlier process kept."""
        found = {}
        for path in self._folder.glob(f"*{_KEPT}"):
            try:
                header = Update.decode(content := read_bytes(path), path, self._bundle).header
            except FedPromptError as error:
                log.warning("%s Its device will be asked for it again.", error)
                continue
            found[header.sender] = Receipt(len(content), header.samples, header.loss)
        return found

    def _path(self, device: str, suffix: str) -> Path:
        """Named by hash: an id is any text, and some file systems ignore letter case."""
        return self._folder / (hashlib.sha256(device.encode()).hexdigest()[:32] + suffix)


class Store:
    def __init__(
        self,
        folder: Path,
        bundle: Bundle,
        options: Mapping[str, Any],
        kept_rounds: int = DEFAULT_KEPT_ROUNDS,
    ) -> None:
        self.folder, self.bundle, self._invitations = folder, bundle, folder / "round.json"
        stored = self._resume(options) if (folder / LATEST).exists() else None
        latest = stored or first_prompts(bundle, "", options)
        if is_new := not latest.header.run:  # also a bundle's first prompts, copied here by hand
            header = latest.header.model_copy(update={"run": secrets.token_hex(8)})
            latest = Prompts.create(header, latest.tensors)
        self.archive = Archive(folder, latest, kept_rounds)
        clear_partial_files(folder / ROUNDS)
        if is_new:
            self._check_no_run_is_here()
            self.archive.begin()

    @property
    def latest(self) -> Prompts:
        return self.archive.latest

    def inbox(self, limits: Limits) -> Inbox:
        return Inbox(self.folder / _UPDATES, self.bundle, self.latest, limits)

    def clear_old_updates(self) -> None:
        """Safe on another thread."""
        for folder in list(self.folder.glob(f"{_UPDATES}/{'[0-9a-f]' * 32}")):
            if folder.name != self.latest.digest:
                shutil.rmtree(folder, ignore_errors=True)

    def invited(self) -> frozenset[str]:
        """Who was, if the last process stopped inside a round."""
        if not self._invitations.exists():
            return frozenset()
        remedy = "Delete it; the devices will be invited again."
        record = decode_record(
            _Invitations, read_bytes(self._invitations), self._invitations, remedy
        )
        return frozenset(record.devices if record.tuned_from == self.latest.digest else ())

    def save_invited(self, devices: Iterable[str]) -> None:
        record = _Invitations(tuned_from=self.latest.digest, devices=sorted(devices))
        write_atomically(self._invitations, record.encode())

    def _check_no_run_is_here(self) -> None:
        if self.archive.path_of(1).exists() or len(list(self.folder.glob(f"{ROUNDS}/*"))) > 1:
            raise FedPromptError(
                f"{self.folder} holds an earlier run's rounds, but not its {LATEST}. "
                f"Copy the newest file of {ROUNDS}/ to that name, or give another --state."
            )

    def _resume(self, options: Mapping[str, Any]) -> Prompts:
        try:
            latest = Prompts.load(self.folder / LATEST, self.bundle)
        except DamagedError as error:
            raise FedPromptError(
                f"{self.folder / LATEST} is damaged. Copy the newest file of {ROUNDS}/ over it."
            ) from error
        except FedPromptError as error:
            raise FedPromptError(f"{error} To start a new run, give another --state.") from error
        if changed_options(self.bundle, latest, options) != options_of(self.bundle, latest):
            raise FedPromptError(
                f"{self.folder} holds a run with the options {latest.header.options}, which "
                "cannot change. Leave --set out, or give another --state."
            )
        return latest

"""The aggregator's state folder. What it has acknowledged is on disk."""

import hashlib
import logging
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fedprompt.broker.closing import next_prompts
from fedprompt.core.bundle import FIRST_PROMPTS, Bundle
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes, write_atomically
from fedprompt.core.progress import Cancelled, never
from fedprompt.core.prompts import LATEST, Prompts, Update
from fedprompt.core.records import Versioned, decode_record
from fedprompt.methods import changed_options, options_of

log = logging.getLogger(__name__)

_UPDATES = "update-*.safetensors"


class Invitations(Versioned):
    tuned_from: str  # the digest of the prompts that the round starts from
    devices: list[str]


def first_prompts(bundle: Bundle, run: str, options: Mapping[str, Any]) -> Prompts:
    """The bundle's first prompts, as the start of a run with these options changed."""
    first = Prompts.load(bundle.checked_path(FIRST_PROMPTS), bundle)
    parsed = changed_options(bundle, first, options).model_dump(mode="json")
    header = first.header.model_copy(update={"run": run, "options": parsed})
    return Prompts.create(header, first.tensors)


class Store:
    """Replacing latest.safetensors closes a round. Every other file names the round it is for."""

    def __init__(self, folder: Path, bundle: Bundle, options: Mapping[str, Any]) -> None:
        self._folder, self._bundle = folder, bundle
        self.latest_path, self._invitations = folder / LATEST, folder / "round.json"
        if self.latest_path.exists():
            self.latest = self._resume(options)
        else:
            self.latest = first_prompts(bundle, secrets.token_hex(8), options)
            write_atomically(self.latest_path, self.latest.content)

    def open_round(self) -> tuple[frozenset[str], frozenset[str]]:
        """Who was invited and who had answered, if the last process stopped inside a round."""
        answered = set()
        for path in self._folder.glob(_UPDATES):
            try:
                header = self._read_update(path).header
            except FedPromptError as error:
                log.warning("%s Its device will be asked for it again.", error)
                continue
            if header.tuned_from == self.latest.digest:
                answered.add(header.sender)
        return self._invited() | answered, frozenset(answered)

    def save_invited(self, devices: Iterable[str]) -> None:
        record = Invitations(tuned_from=self.latest.digest, devices=sorted(devices))
        write_atomically(self._invitations, record.encode())

    def save_update(self, sender: str, content: bytes) -> None:
        write_atomically(self._update_path(sender), content)

    def aggregate(self, senders: Iterable[str], cancelled: Cancelled = never) -> Prompts:
        """The next prompts. This changes nothing, so it may run on another thread."""

        def update_from(sender: str) -> Update:
            return self._read_update(self._update_path(sender))

        return next_prompts(self._bundle, self.latest, senders, update_from, cancelled=cancelled)

    def close_round(self, prompts: Prompts) -> None:
        write_atomically(self.latest_path, prompts.content)
        self.latest = prompts
        for path in self._folder.glob(_UPDATES):
            path.unlink()

    def _resume(self, options: Mapping[str, Any]) -> Prompts:
        try:
            latest = Prompts.load(self.latest_path, self._bundle)
        except FedPromptError as error:
            raise FedPromptError(f"{error} To start a new run, give another --state.") from error
        running = latest.header.options
        if changed_options(self._bundle, latest, options) != options_of(self._bundle, latest):
            raise FedPromptError(
                f"{self._folder} holds a run with the options {running}, which cannot change. "
                "Leave --set out, or give another --state."
            )
        if not latest.header.run:  # a bundle's first prompts, copied here by hand
            header = latest.header.model_copy(update={"run": secrets.token_hex(8)})
            latest = Prompts.create(header, latest.tensors)
            write_atomically(self.latest_path, latest.content)
        return latest

    def _invited(self) -> frozenset[str]:
        if not self._invitations.exists():
            return frozenset()
        remedy = "Delete it; the devices will be invited again."
        record = decode_record(
            Invitations, read_bytes(self._invitations), self._invitations, remedy
        )
        return frozenset(record.devices if record.tuned_from == self.latest.digest else ())

    def _read_update(self, path: Path) -> Update:
        return Update.decode(read_bytes(path), path, self._bundle)

    def _update_path(self, sender: str) -> Path:
        """Named by hash: an id is any text, and some file systems ignore letter case."""
        return self._folder / _UPDATES.replace(
            "*", hashlib.sha256(sender.encode()).hexdigest()[:32]
        )

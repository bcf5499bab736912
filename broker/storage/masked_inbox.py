"""A secure round on disk: its attempt, and that attempt's masked updates."""

import logging
import shutil
from pathlib import Path

from fedprompt.broker.limits import Limits, decoded
from fedprompt.broker.storage.inbox import UPDATES, Inbox
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import flush_to_disk, read_bytes, write_atomically, writing
from fedprompt.core.records import decode_record
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts, Update
from fedprompt.protocol.secure.attempt import Attempt
from fedprompt.protocol.secure.fixed_point import Layout
from fedprompt.protocol.secure.masked import Masked

log = logging.getLogger(__name__)

_ATTEMPT = "attempt.json"
_HEADER_BYTES = 4096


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
        """This attempt's newest state, or that of the one which takes its place."""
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
    path = state / UPDATES / start.digest / _ATTEMPT
    if not path.exists():
        return None
    try:
        return decode_record(Attempt, read_bytes(path), path)
    except FedPromptError as error:
        log.warning("%s The round begins again.", error)
        return None

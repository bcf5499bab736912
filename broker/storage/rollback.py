"""Returning a fleet to earlier prompts. Whoever may write the state folder may ask for it."""

import logging
import time
from contextlib import suppress
from pathlib import Path

from fedprompt.broker.storage.archive import Archive
from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.files import exclusive_folder, is_held, read_bytes, write_atomically
from fedprompt.core.records import Versioned, decode_record
from fedprompt.formats.prompts import LATEST, Prompts, Rollback

log = logging.getLogger(__name__)

_REQUEST = "rollback.json"
_TIMEOUT_S = 60.0


class _Request(Versioned):
    """A rollback that waits in the state folder for whoever holds it."""

    run: str
    rollbacks: int  # before this one, so that a crash cannot carry it out twice
    rollback: Rollback


def roll_back(folder: Path, rollback: Rollback) -> Prompts:
    """Roll back, through the aggregator if one runs there. Return the new global prompts."""
    before = Prompts.load(folder / LATEST, None)
    Archive(folder, before).restored(rollback)  # a wrong round is reported here, at once
    request = _Request(run=before.header.run, rollbacks=before.header.rollbacks, rollback=rollback)
    write_atomically(folder / _REQUEST, request.encode())
    deadline = time.monotonic() + _TIMEOUT_S
    while (folder / _REQUEST).exists():
        if not is_held(folder):
            with exclusive_folder(folder):
                apply_pending_rollback(folder, Archive(folder, Prompts.load(folder / LATEST, None)))
        elif time.monotonic() > deadline:
            raise FedPromptError(
                f"The aggregator has not rolled back within {_TIMEOUT_S:.0f} s. It will once it "
                f"can; see its log. To call that off, delete {folder / _REQUEST}."
            )
        time.sleep(0.05)
    after = Prompts.load(folder / LATEST, None)
    if after.header.rollbacks == before.header.rollbacks:
        raise FedPromptError("The aggregator could not roll back. Its log says why.")
    return after


def apply_pending_rollback(folder: Path, archive: Archive) -> bool:
    """Return whether there was one to apply. After a StorageError, it still stands."""
    path = folder / _REQUEST
    before = archive.latest
    if not path.exists():
        return False
    try:
        request = decode_record(_Request, read_bytes(path), path)
        if (request.run, request.rollbacks) == (before.header.run, before.header.rollbacks):
            archive.roll_back(request.rollback)
    except StorageError:
        raise
    except FedPromptError as error:
        log.warning("Did not roll back. %s", error)
    with suppress(OSError):
        path.unlink()
    return archive.latest is not before

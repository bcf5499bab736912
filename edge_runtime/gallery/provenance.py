"""Which bundle and prompts made a gallery's vectors, and moving it to another bundle."""

import fcntl
import logging
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final, Literal

from fedprompt.core.errors import DamagedError, FedPromptError
from fedprompt.core.files import writing
from fedprompt.edge_runtime.gallery.crops import version_of
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.identity.database import Database

log = logging.getLogger(__name__)

Role = Literal["prompts", "older_prompts"]  # the names of their settings
CURRENT: Final = "prompts"
OLDER: Final = "older_prompts"

_DROPPED_AT_ONCE = 1000  # vectors


class Claim:
    """One user's hold on a gallery, which keeps others from moving it to another bundle.

    It ends with `held`, with `release`, or when nothing refers to it.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        path = database.path.with_name(f".{database.path.name}.lock")
        with writing(path):
            self._file = os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)
        weakref.finalize(self, os.close, self._file)

    def take(self, embedder: Embedder) -> bool:
        """Make the gallery this bundle's. Return whether its sightings must be embedded again."""
        database = self._database
        fcntl.flock(self._file, fcntl.LOCK_SH)
        stored = database.setting("fingerprint")
        if stored == embedder.bundle.manifest.fingerprint:
            return False
        if stored is not None:
            self._be_alone(embedder.bundle)
        has_sightings = _move(database, embedder)
        fcntl.flock(self._file, fcntl.LOCK_SH)
        return has_sightings

    @contextmanager
    def held(self) -> Iterator[None]:
        fcntl.flock(self._file, fcntl.LOCK_SH)
        try:
            yield
        finally:
            self.release()

    def release(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def _be_alone(self, bundle: Bundle) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise FedPromptError(
                f"{self._database.path} is in use with another bundle than {bundle.folder}. "
                "To move it to this one, first stop the device or close the Gallery that has it."
            ) from error


def check_bundle(database: Database, bundle: Bundle) -> None:
    if database.setting("fingerprint") not in (None, bundle.manifest.fingerprint):
        raise FedPromptError(
            f"{database.path} belongs to another bundle than {bundle.folder}. Give the device's "
            "--bundle. To move the gallery to this one, start the device with it."
        )


def store_prompts(database: Database, embedder: Embedder | None, role: Role) -> None:
    database.set(role, embedder.prompts.content if embedder and embedder.prompts else None)
    database.set(f"{role}_digest", version_of(embedder) if embedder else None)


def stored_version(database: Database, role: Role) -> object:
    return database.setting(f"{role}_digest")


def stored_embedder(database: Database, live: Embedder, role: Role) -> Embedder:
    """Without its prompts, the gallery goes on from the bare backbone's vectors."""
    if isinstance(content := database.setting(role), bytes):
        try:
            return live.trying(Prompts.decode(content, database.path, live.bundle))
        except DamagedError:
            log.warning("The prompts in %s are damaged. Going on without them.", database.path)
    return live.trying(None)


def _move(database: Database, embedder: Embedder) -> bool:
    """If it is cut short, the gallery is still the old bundle's, and embeds again what it lacks."""
    if count := database.one("SELECT count(*) FROM sightings"):
        log.info("Gallery: moving its %d sightings to %s", count, embedder.bundle.description)
    while rows := database.column("SELECT rowid FROM vectors ORDER BY 1 LIMIT ?", _DROPPED_AT_ONCE):
        with database.transaction(is_urgent=True):
            database.run("DELETE FROM vectors WHERE rowid BETWEEN ? AND ?", min(rows), max(rows))
    with database.transaction(is_urgent=True):
        database.set("fingerprint", embedder.bundle.manifest.fingerprint)
        store_prompts(database, embedder, CURRENT)
        store_prompts(database, None, OLDER)
        database.set("behind_since", database.clock.now() if count else None)
    return bool(count)

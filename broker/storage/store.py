"""The aggregator's state folder: starting or resuming a run, and waiting out a failing disk."""

import logging
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedprompt.broker.limits import Limits
from fedprompt.broker.storage.archive import DEFAULT_KEPT_ROUNDS, ROUNDS, Archive
from fedprompt.broker.storage.inbox import UPDATES, Inbox
from fedprompt.core.errors import DamagedError, FedPromptError, StorageError
from fedprompt.core.files import check_writable, clear_partial_files, write_atomically
from fedprompt.core.records import Versioned, read_record
from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import SHOWN_S
from fedprompt.formats.bundle import FIRST_PROMPTS, Bundle
from fedprompt.formats.prompts import LATEST, Prompts
from fedprompt.methods import changed_options, options_of

log = logging.getLogger(__name__)

_INVITATIONS = "round.json"

_RETRY_S = 5.0


class _Invitations(Versioned):
    """The devices that were invited to the open round."""

    tuned_from: str  # the digest of the prompts that the round starts from
    devices: list[str]


class Store:
    """A run's durable state. Opening it begins a run if the folder holds none."""

    def __init__(
        self,
        folder: Path,
        bundle: Bundle,
        options: Mapping[str, Any],
        kept_rounds: int = DEFAULT_KEPT_ROUNDS,
    ) -> None:
        self.folder = folder
        self.bundle = bundle
        latest = _starting_prompts(folder, bundle, options)
        is_new = not latest.header.run
        if is_new:
            header = latest.header.model_copy(update={"run": secrets.token_hex(8)})
            latest = Prompts.create(header, latest.tensors)
        self.archive = Archive(folder, latest, kept_rounds)
        clear_partial_files(folder / ROUNDS)
        if is_new:
            self.archive.begin()

    @property
    def latest(self) -> Prompts:
        return self.archive.latest

    def inbox(self, limits: Limits) -> Inbox:
        return Inbox(self.folder, self.bundle, self.latest, limits)

    def clear_old_updates(self) -> None:
        """Delete the updates of closed rounds. Safe on another thread."""
        for folder in list(self.folder.glob(f"{UPDATES}/{'[0-9a-f]' * 32}")):
            if folder.name != self.latest.digest:
                shutil.rmtree(folder, ignore_errors=True)

    def invited(self) -> frozenset[str]:
        """Read who was invited, if the last process stopped inside a round."""
        return _read_invited(self.folder, self.latest)

    def save_invited(self, devices: Iterable[str]) -> None:
        record = _Invitations(tuned_from=self.latest.digest, devices=sorted(devices))
        write_atomically(self.folder / _INVITATIONS, record.encode())


def check_state(folder: Path, bundle: Bundle, options: Mapping[str, Any]) -> Prompts:
    """Raise what opening a `Store` would, but write nothing. Return the prompts to start from."""
    check_writable(folder / UPDATES)
    latest = _starting_prompts(folder, bundle, options)
    Archive(folder, latest)  # which reads the history
    _read_invited(folder, latest)
    return latest


def first_prompts(bundle: Bundle, run: str, options: Mapping[str, Any]) -> Prompts:
    """Return the bundle's first prompts, as the start of a run with these options changed."""
    first = Prompts.load(bundle.checked_path(FIRST_PROMPTS), bundle)
    parsed = changed_options(bundle, first, options).model_dump(mode="json")
    header = first.header.model_copy(update={"run": run, "options": parsed})
    return Prompts.create(header, first.tensors)


def _starting_prompts(folder: Path, bundle: Bundle, options: Mapping[str, Any]) -> Prompts:
    """A new run's have no run id yet. Nor do a bundle's first prompts, copied here by hand."""
    if (folder / LATEST).exists():
        latest = _stored_prompts(folder, bundle, options)
    else:
        latest = first_prompts(bundle, "", options)
    if not latest.header.run:
        rounds = [path.name for path in folder.glob(f"{ROUNDS}/[!.]*")]
        if len(rounds) > 1 or "1.safetensors" in rounds:
            raise FedPromptError(
                f"{folder} holds an earlier run's rounds, but not its {LATEST}. "
                f"Copy the newest file of {ROUNDS}/ to that name, or give another --state."
            )
    return latest


def _stored_prompts(folder: Path, bundle: Bundle, options: Mapping[str, Any]) -> Prompts:
    try:
        latest = Prompts.load(folder / LATEST, bundle)
    except DamagedError as error:
        raise FedPromptError(
            f"{folder / LATEST} is damaged. Copy the newest file of {ROUNDS}/ over it."
        ) from error
    except FedPromptError as error:
        raise FedPromptError(f"{error} To start a new run, give another --state.") from error
    if changed_options(bundle, latest, options) != options_of(bundle, latest):
        raise FedPromptError(
            f"{folder} holds a run with the options {latest.header.options}, which "
            "cannot change. Leave --set out, or give another --state."
        )
    return latest


def _read_invited(folder: Path, latest: Prompts) -> frozenset[str]:
    remedy = "Delete it; the devices will be invited again."
    record = read_record(_Invitations, folder / _INVITATIONS, remedy)
    return frozenset(record.devices if record and record.tuned_from == latest.digest else ())


class DiskHealth:
    """Remembers the last failed write, and says when to try again."""

    def __init__(self) -> None:
        self._error = ""
        self._failed_at = float("-inf")
        self._reminders = Reminders(log)

    @contextmanager
    def guarded(self, now: float) -> Iterator[None]:
        """Catch a failed write in the block, and remember it."""
        try:
            yield
        except StorageError as error:
            self.failed(error, now)

    def failed(self, error: StorageError, now: float) -> None:
        if not self.problem(now):
            self._error = str(error)
        self._failed_at = now
        self._reminders.warn("", f"{self._error} Trying again every few seconds.")

    def may_write(self, now: float) -> bool:
        return now - self._failed_at >= _RETRY_S

    def problem(self, now: float) -> str | None:
        return self._error if now - self._failed_at < SHOWN_S else None

"""The global prompts of the rounds so far, a line of figures for each, and rollbacks to them.

Whoever may write the state folder may ask for a rollback.
"""

import logging
import time
from contextlib import suppress
from pathlib import Path

from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.files import exclusive_folder, is_held, read_bytes, write_atomically
from fedprompt.core.records import Record, Versioned, decode_record, read_record
from fedprompt.formats.prompts import LATEST, Prompts, Rollback

log = logging.getLogger(__name__)

DEFAULT_KEPT_ROUNDS = 100
ROUNDS = "rounds"

_HISTORY = "history.json"
_SUMMARISED_ROUNDS = 1000

_ROLLBACK_REQUEST = "rollback.json"
_ROLLBACK_TIMEOUT_S = 60.0


class Summary(Record):
    """The figures of one closed round."""

    round: int
    closed_at: float  # Unix time, for people only
    seconds: float = 0
    updates: int = 0
    missed: int = 0
    refused: int = 0
    bytes: int = 0
    loss: float | None = None  # the mean of the devices' own, while they tuned for this round
    score: float | None = None  # the mean of their checks of its result
    checks: int = 0
    rollback: Rollback | None = None


class _History(Versioned):
    """The stored summaries of a run's latest rounds."""

    run: str
    rounds: list[Summary]


class Archive:
    """The closed rounds on disk. Writing latest.safetensors comes last, and commits a round."""

    def __init__(self, folder: Path, latest: Prompts, kept_rounds: int | None = None) -> None:
        self.latest = latest
        self.latest_path = folder / LATEST
        self._folder = folder
        self._kept_rounds = kept_rounds
        self.history = self._read_history()

    def path_of(self, number: int) -> Path:
        return self._folder / ROUNDS / f"{number}.safetensors"

    def kept(self) -> list[int]:
        names = (path.stem for path in self._folder.glob(f"{ROUNDS}/*.safetensors"))
        numbers = (int(name) for name in names if name.isascii() and name.isdigit())
        return sorted(number for number in numbers if number <= self.latest.header.round)

    def begin(self) -> None:
        """Write a new run's first prompts."""
        for path in (self.path_of(self.latest.header.round), self.latest_path):
            write_atomically(path, self.latest.content)

    def add(self, prompts: Prompts, summary: Summary) -> None:
        """Commit a round. After an error nothing has changed, and it may be tried again."""
        self._prune()  # first, as that may make the room
        history = dict([*self.history.items(), (summary.round, summary)][-_SUMMARISED_ROUNDS:])
        write_atomically(self.path_of(prompts.header.round), prompts.content)
        self._write_history(history)
        write_atomically(self.latest_path, prompts.content)
        self.latest = prompts
        self.history = history

    def roll_back(self, rollback: Rollback) -> None:
        """Restore prompts as a new round, so that numbers only rise and it can be undone."""
        prompts = self.latest.followed_by(self.restored(rollback).tensors, rollback)
        number = prompts.header.round
        self.add(prompts, Summary(round=number, closed_at=time.time(), rollback=rollback))

    def restored(self, rollback: Rollback) -> Prompts:
        """Load the prompts whose tensors a rollback brings back."""
        if rollback.to == "bare":
            return self.latest
        if rollback.to not in (kept := self.kept()):
            raise FedPromptError(
                f"Round {rollback.to} is not in {self._folder}. "
                f"Choose from: {in_words(stretches(kept))}, bare."
            )
        path = self.path_of(rollback.to)
        prompts = Prompts.load(path, None)
        if prompts.header.run != self.latest.header.run:
            raise FedPromptError(f"{path} is from another run. Choose another round.")
        if prompts.is_bare:
            raise FedPromptError(f"Round {rollback.to} was the bare backbone. Give --to bare.")
        return prompts

    def note_scores(self, number: int, scores: list[float]) -> None:
        """Record a round's mean score. Devices move on, so the most checks seen at once stay."""
        if (summary := self.history.get(number)) and len(scores) >= summary.checks:
            changes = {"score": sum(scores) / len(scores), "checks": len(scores)}
            self.history[number] = summary.model_copy(update=changes)

    def save_scores(self) -> None:
        with suppress(StorageError):
            self._write_history(self.history)

    def _prune(self) -> None:
        """Round 0 stays, as the way back to the start."""
        if self._kept_rounds is None:
            return
        numbers = [number for number in self.kept() if number]
        for number in numbers[: max(0, len(numbers) + 1 - self._kept_rounds)]:
            with suppress(OSError):
                self.path_of(number).unlink()

    def _write_history(self, history: dict[int, Summary]) -> None:
        record = _History(run=self.latest.header.run, rounds=list(history.values()))
        write_atomically(self._folder / _HISTORY, record.encode())

    def _read_history(self) -> dict[int, Summary]:
        header = self.latest.header
        remedy = "Delete it, which loses only the curves."
        record = read_record(_History, self._folder / _HISTORY, remedy)
        summaries = record.rounds if record and record.run == header.run else []
        return {summary.round: summary for summary in summaries if summary.round <= header.round}


def stretches(numbers: list[int]) -> list[tuple[int, int]]:
    """Return the first and last of each unbroken run of sorted numbers."""
    held = set(numbers)
    firsts = [number for number in numbers if number - 1 not in held]
    lasts = [number for number in numbers if number + 1 not in held]
    return list(zip(firsts, lasts, strict=True))


def in_words(pairs: list[tuple[int, int]]) -> str:
    return ", ".join(f"{a} to {b}" if a < b else str(a) for a, b in pairs) or "none"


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
    request_path = folder / _ROLLBACK_REQUEST
    write_atomically(request_path, request.encode())
    deadline = time.monotonic() + _ROLLBACK_TIMEOUT_S
    while request_path.exists():
        if not is_held(folder):
            with exclusive_folder(folder):
                apply_pending_rollback(folder, Archive(folder, Prompts.load(folder / LATEST, None)))
        elif time.monotonic() > deadline:
            raise FedPromptError(
                f"The aggregator has not rolled back within {_ROLLBACK_TIMEOUT_S:.0f} s. "
                f"It will once it can; see its log. To call that off, delete {request_path}."
            )
        time.sleep(0.05)
    after = Prompts.load(folder / LATEST, None)
    if after.header.rollbacks == before.header.rollbacks:
        raise FedPromptError("The aggregator could not roll back. Its log says why.")
    return after


def apply_pending_rollback(folder: Path, archive: Archive) -> bool:
    """Apply any rollback, and return whether there was one. After a StorageError, it stands."""
    path = folder / _ROLLBACK_REQUEST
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

"""Keeping a gallery's index current: after new sightings, other processes' changes, and swaps."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from fedprompt.core.errors import StorageError
from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.gallery.backlog import Backlog
from fedprompt.edge_runtime.gallery.crops import EmbeddedCrop, prototype, version_of
from fedprompt.edge_runtime.gallery.index import PromptedIndex
from fedprompt.edge_runtime.gallery.provenance import (
    CURRENT,
    OLDER,
    check_bundle,
    store_prompts,
    stored_embedder,
    stored_version,
)
from fedprompt.edge_runtime.gallery.recall import OlderIndex
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.identity.database import Database
from fedprompt.identity.nearest import VectorTable
from fedprompt.identity.sightings import Stored

log = logging.getLogger(__name__)

HEAD_START_S = 15.0  # of embedding for new prompts, after which they are used however much is left

_REST_PER_WORK = 4  # so re-embedding takes a fifth of the engine's time at most
_REST_IN_HEAD_START = 1
_IDLE_S = 0.25
_QUICK_TO_BUILD = 2048  # vectors
_DROPPED_AT_ONCE = 500  # vectors
_PROGRESS_EVERY_S = 300.0

OlderVector = tuple[OlderIndex, np.ndarray]


class Reindexer:
    """Moves the gallery to new prompts after a head start, and embeds the rest behind them.

    The index never holds vectors of two versions. While some sightings are missing from it,
    `recall` finds those that matter by their older vectors.
    """

    def __init__(self, database: Database, live: Embedder) -> None:
        self._database = database
        self._live = live
        database.drop_damaged_vectors(live.width)
        self._file_version = self._read_file_version()
        self._index = PromptedIndex(database, stored_embedder(database, live, CURRENT))
        self._backlog = Backlog(database, self._index.embedder)
        self._older = self._stored_older()
        self._next: Backlog | None = None
        self._move_at = 0.0
        self._retired: set[str] = set()  # versions whose vectors are being dropped
        self._is_tidy = False
        self._reminders = Reminders(log)
        self._reported_at = time.monotonic()

    @property
    def round(self) -> int | None:
        """Of the index's prompts. The heartbeat reads it, so it takes no lock."""
        return self._index.embedder.round

    @property
    def is_behind(self) -> bool:
        is_on_old = self._index.version != version_of(self._live)
        return is_on_old or bool(self._backlog or self._older or self._retired)

    def index(self) -> PromptedIndex:
        """Hold the database's lock while using it."""
        with self._database.lock:
            if self._file_version != (version := self._read_file_version()):
                self._follow_file()
                self._file_version = version
            if self._index.is_stale and len(self._index) < _QUICK_TO_BUILD:
                self._index = PromptedIndex(self._database, self._index.embedder)
            return self._index

    @contextmanager
    def embedded(
        self, crops: Sequence[bytes | EmbeddedCrop]
    ) -> Iterator[tuple[PromptedIndex, np.ndarray]]:
        """The crops' vector, and an index that it belongs to for the length of the block."""
        while True:
            embedder = self.index().embedder
            vector = prototype(embedder, crops)
            with self._database.lock:
                if (index := self.index()).embedder is embedder:
                    yield index, vector
                    return

    def recall(
        self, crops: Sequence[bytes | EmbeddedCrop], camera: str | None, people: int
    ) -> OlderVector | None:
        """Bring the people who look most like the crops into the index, if they still wait."""
        if not (older := self._older):
            return None
        vector = prototype(older.embedder, crops)
        with self._database.lock:
            keys = older.closest(vector, camera, people)
        try:
            self._backlog.bring_forward(keys)
        except StorageError as error:
            self._reminders.warn("", f"{error} Some known people may not be matched.")
        self._load(keys)
        return older, vector

    def keep(self, seen: Stored, recalled: OlderVector | None) -> None:
        """Store what `recall` gave for a new sighting, in case of another swap before the end."""
        if recalled and recalled[0] is self._older:
            older, vector = recalled
            self._database.put_vector(seen.key, older.version, vector)
            older.add([(seen, vector)])

    def replace_crops(self, key: int, jpegs: Sequence[bytes]) -> None:
        """An older vector stays, as it is only used to find the sighting."""
        older = [self._older.version] if self._older else []
        self._database.replace_crops(key, jpegs, self._database.clock.now(), keeping=older)

    def remove(self, keys: Iterable[int]) -> None:
        """Of sightings that have lost their vectors."""
        with self._database.lock:
            self._index.remove(keys)

    def take_head_start(self) -> None:
        """At full speed, for a gallery that has just lost vectors."""
        deadline = time.monotonic() + HEAD_START_S
        with suppress(StorageError):  # the worker will meet it, and say so
            while self._backlog and time.monotonic() < deadline:
                self._load(self._embed(self._backlog))

    def step(self, worker: Worker) -> None:
        began = time.monotonic()
        live = version_of(self._live)
        has_worked = self._work()
        worker.recovered()
        share = _REST_IN_HEAD_START if self._next is not None else _REST_PER_WORK
        rest_s = share * (time.monotonic() - began) + (0 if has_worked else _IDLE_S)
        while rest_s > 0 and version_of(self._live) == live:  # a swap does not wait out a long rest
            worker.rest(min(rest_s, _IDLE_S))
            rest_s -= _IDLE_S

    def _work(self) -> bool:
        """Do one small piece of work, and return whether there was any."""
        index = self.index()
        if self._next and time.monotonic() < self._move_at:
            self._embed(self._next)
        elif self._next is not None:
            self._move_to(self._next.embedder)
        elif index.version != version_of(self._live):
            self._next = Backlog(self._database, self._live.trying(self._live.prompts))
            self._move_at = time.monotonic() + HEAD_START_S
            log.info("Gallery: embedding %d sightings for the new prompts", len(self._next))
        elif not self._is_tidy:
            self._drop_unused_vectors()
        elif self._backlog:
            self._load(self._embed(self._backlog))
            self._report_progress()
            if index.is_stale:
                self._rebuild(index)
        elif self._older or self._database.setting("behind_since") is not None:
            self._finish()
        elif index.is_stale:
            self._rebuild(index)
        else:
            return False
        return True

    def _embed(self, backlog: Backlog) -> list[int]:
        return backlog.advance()

    def _load(self, keys: Iterable[int]) -> None:
        with self._database.lock:
            index = self.index()
            index.load([key for key in keys if key not in index.table])

    def _move_to(self, embedder: Embedder) -> None:
        database = self._database
        self._embed(left := Backlog(database, embedder))  # those seen in the meantime come first
        older = self._older_for(left.version) if left else None  # slow, so not under the lock
        with database.lock:
            if (backlog := Backlog(database, embedder)) and not left:
                self._embed(backlog)
            with database.transaction():
                store_prompts(database, embedder, CURRENT)
                store_prompts(database, older.embedder if older else None, OLDER)
                if backlog and database.setting("behind_since") is None:
                    database.set("behind_since", database.clock.now())
            self._retired |= {own.version for own in (self._index, self._older) if own is not None}
            self._older = older
            self._next = None
            self._is_tidy = False
            try:
                self._replace_index(embedder)
            except BaseException:
                self._file_version = (0, 0)  # so that the next call follows the file
                raise
            self._backlog = backlog
        log.info("Gallery: now on the new prompts, with %d sightings still to embed", len(backlog))

    def _older_for(self, version: str) -> OlderIndex:
        if self._older and self._older.version != version:
            return self._older
        return OlderIndex(self._database, self._index.embedder)

    def _replace_index(self, embedder: Embedder) -> None:
        self._index.table = VectorTable(embedder.width)  # or there would be two in memory
        self._index = PromptedIndex(self._database, embedder)

    def _rebuild(self, stale: PromptedIndex) -> None:
        """With new camera means. It writes over the rows in use, a page at a time."""
        database = self._database
        began = database.clock.now()
        index = PromptedIndex(database, stale.embedder, stale.table)
        with database.lock:
            if self._index is stale:
                index.load(database.column("SELECT key FROM sightings WHERE stored_at >= ?", began))
                index.catch_up()
                self._index = index

    def _finish(self) -> None:
        """Whoever came in the meantime may be someone who was still waiting, so is reviewed."""
        database = self._database
        with database.lock:
            with database.transaction():
                database.queue_seen_since(float(database.setting("behind_since") or "inf"))
                database.set("behind_since", None)
                store_prompts(database, None, OLDER)
            if self._older:
                self._retired.add(self._older.version)
            self._older = None
            self._is_tidy = False
        log.info("Gallery: every sighting has been embedded again")

    def _drop_unused_vectors(self) -> None:
        with self._database.transaction(is_urgent=True):
            used = [own.version for own in (self.index(), self._older) if own is not None]
            dropped = self._database.drop_old_vectors(used, self._retired, _DROPPED_AT_ONCE)
        if not dropped:
            self._is_tidy = True
            self._retired = set()

    def _report_progress(self) -> None:
        if time.monotonic() - self._reported_at > _PROGRESS_EVERY_S:
            self._reported_at = time.monotonic()
            log.info("Gallery: %d sightings are still to be embedded again", len(self._backlog))

    def _follow_file(self) -> None:
        database = self._database
        check_bundle(database, self._live.bundle)
        if stored_version(database, CURRENT) != self._index.version:
            self._replace_index(stored_embedder(database, self._live, CURRENT))
        if stored_version(database, OLDER) != (self._older and self._older.version):
            self._older = self._stored_older()
        self._index.catch_up()
        self._backlog = Backlog(database, self._index.embedder)

    def _stored_older(self) -> OlderIndex | None:
        if stored_version(self._database, OLDER) is None:
            return None
        return OlderIndex(self._database, stored_embedder(self._database, self._live, OLDER))

    def _read_file_version(self) -> tuple[int, int]:
        """It changes when another process writes, or the file is replaced."""
        return self._database.one("PRAGMA data_version"), self._database.openings

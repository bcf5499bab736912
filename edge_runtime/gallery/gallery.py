"""Who has been seen, and who a new picture shows."""

from __future__ import annotations

import logging
import math
import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.edge_runtime.gallery.crops import (
    EmbeddedCrop,
    as_jpegs,
    embed,
    jpeg_of,
    prototype,
    spread,
)
from fedprompt.edge_runtime.gallery.provenance import Claim
from fedprompt.edge_runtime.gallery.reindexer import Reindexer
from fedprompt.edge_runtime.gallery.repair import Repair
from fedprompt.edge_runtime.gallery.retention import Retention
from fedprompt.edge_runtime.gallery.reviser import Listener, Reviser
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.inference.runner import Images, each_image
from fedprompt.identity import audit, corrections, erasing
from fedprompt.identity.association import Association
from fedprompt.identity.camera_map import UnknownCameraError, checked_camera, note_cameras
from fedprompt.identity.counting.passages import store_passages
from fedprompt.identity.counting.visits import Passage
from fedprompt.identity.database import Database, NoSuchPersonError
from fedprompt.identity.limits import (
    AUTO,
    DEFAULT_THRESHOLD,
    check_threshold,
    checked_key,
    checked_span,
    parse_duration,
)
from fedprompt.identity.links import Link, links_of
from fedprompt.identity.profiles import Profile, ShownSighting, profile_of
from fedprompt.identity.searching import Found
from fedprompt.identity.shrinking import shrinking
from fedprompt.identity.sightings import NOBODY, Stored, new_key
from fedprompt.identity.together import note_together
from fedprompt.protocol.mqtt.topics import checked_name
from fedprompt.protocol.tracks import Person

log = logging.getLogger(__name__)

_MAX_ENROLLED_PICTURES = 32  # in one call
_RECALLED_FOR_A_TRACK = 2  # people, each of whom may cost the embedding of a sighting's crops
_RECALLED_FOR_A_SEARCH = 5
_TRY_EVERY_S = 2.0
_SPREADS_OF_STRANGERS = 2.2
_HIGHEST_REACH = 0.95


@dataclass(frozen=True)
class Sighting:
    """One track, with the person that it was given at first."""

    key: int
    """The sighting's own number."""
    person: Person
    """Whom it was given. A revision may change that."""
    similarity: float | None
    """To that person, or None for someone new."""
    is_stored: bool = True
    """False on a full disk."""


class Gallery:
    """A file of people. Every method is safe to call from any thread.

    Inside a `with` block, it revises ids, deletes what has expired and follows the prompts.
    `retention`, such as "12h", and `threshold` stay in the file until given again.
    """

    def __init__(
        self,
        embedder: Embedder,
        path: str | os.PathLike[str],
        *,
        retention: str | None = None,
        threshold: float | Literal["auto"] | None = None,
    ) -> None:
        retention_s = None if retention is None else parse_duration(retention)
        check_threshold(threshold)
        self._size = embedder.bundle.architecture.size
        self._reminders = Reminders(log)
        self._repair = Repair(Path(path).expanduser())
        load = partial(_load, embedder=embedder, retention_s=retention_s, threshold=threshold)
        self._database, self._claim, self._reindexer = self._repair.open(load)
        database = self._database
        if self._repair.problem:  # it may have cost vectors
            self._reindexer.take_head_start()
        self._association = Association(database, self._reindexer.index)
        self._reviser = Reviser(database, self._association)
        self._unstored: str | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Gallery:
        """Start its background work, which stops when the block ends."""
        self._cleanup.enter_context(self.maintained(Supervisor()))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @contextmanager
    def maintained(self, supervisor: Supervisor) -> Iterator[None]:
        """As `with`, for a program that has other workers too."""
        hours = self._database.retention_s / 3600
        threshold = self._association.threshold
        rule = f"the threshold is {threshold:g}" if threshold else "ids are decided by odds"
        log.info("Gallery: sightings are kept for %.4g hours; %s", hours, rule)
        retention = Retention(self._database, self._reindexer)
        with (
            self._claim.held(),
            supervisor.running("gallery storage", self._try_storing, max_backoff_s=_TRY_EVERY_S),
            supervisor.running("gallery repair", partial(self._repair.step, self._database)),
            supervisor.running("gallery retention", retention.step),
            supervisor.running("gallery reindexing", self._reindexer.step),
            supervisor.running("gallery revision", self._reviser.step),
        ):
            yield

    @property
    def threshold(self) -> float:
        """The stored one, or else a sound one for callers who compare similarities themselves."""
        return self._association.threshold or DEFAULT_THRESHOLD

    @property
    def matching_round(self) -> int | None:
        """The round of the prompts that it matches with, or None for the bare backbone."""
        return self._reindexer.round

    @property
    def is_behind(self) -> bool:
        """Whether stored crops are still being embedded with the embedder's prompts."""
        return self._reindexer.is_behind

    @property
    def problem(self) -> str | None:
        """Why sightings cannot be stored, or else what is wrong with the file or the clock."""
        return self._unstored or self._repair.problem or self._database.clock.problem

    @property
    def is_failing(self) -> bool:
        """Whether its file is damaged, or could not be written when that was last tried."""
        return self._database.has_failed or self._database.is_damaged

    def search(self, images: Images, *, camera: str | None = None, limit: int = 5) -> Found:
        """Who these pictures of one person show. The pictures are not stored."""
        try:
            camera = checked_camera(self._database, camera)
        except UnknownCameraError as error:  # a program may search before its first `identify`
            self._reminders.warn("camera", str(error))
        jpegs = as_jpegs(images, self._size)
        self._reindexer.recall(jpegs, camera, _RECALLED_FOR_A_SEARCH)
        with self._reindexer.embedded(jpegs) as (index, vector):
            found = self._association.search(index, vector, camera)
        try:
            audit.record(
                self._database, "search", found.match.person.number if found.match else None
            )
        except StorageError as error:
            self._reminders.warn("audit", f"{error} Searches are missing from the audit log.")
        return replace(found, candidates=found.candidates[:limit])

    def embed(self, crops: Sequence[np.ndarray]) -> list[EmbeddedCrop]:
        """Crops of any people from any cameras, in one batch."""
        return embed(self._reindexer.index().embedder, as_jpegs(crops, self._size)) if crops else []

    def similarity(
        self, first: Sequence[EmbeddedCrop], second: Sequence[EmbeddedCrop], camera: str
    ) -> float:
        """Between two sets of crops from one camera: 0 for strangers, 1 for the same picture."""
        with self._reindexer.embedded(first) as (index, vector):
            return index.compare(vector, prototype(index.embedder, second), camera)

    def strangers_reach(self) -> float:
        """A similarity that few strangers pass. It is high for a backbone that tells little."""
        with self._database.lock:
            looks = self._association.model(self._reindexer.index()).looks
        return min(_SPREADS_OF_STRANGERS * looks.strangers_spread, _HIGHEST_REACH)

    def identify(
        self,
        crops: Images,
        camera: str,
        beside: Collection[Sighting] = (),
        *,
        start: float | None = None,
        end: float | None = None,
    ) -> Sighting:
        """Give one track's crops a person, who may be new, and may be revised.

        `start` and `end` are the times of its first and last frame, in seconds since 1970, and
        default to now. It is never anyone whom the camera saw meanwhile, nor anyone `beside` it.
        """
        camera = checked_name(camera, "camera name")
        start, end = checked_span(start, end)
        jpegs = as_jpegs(spread(list(each_image(crops))), self._size)
        return self.identify_embedded(jpegs, camera, start, end, beside=beside)

    def identify_embedded(
        self,
        crops: Sequence[bytes | EmbeddedCrop],
        camera: str,
        start: float,
        end: float,
        *,
        recording: int | None = None,
        beside: Collection[Sighting] = (),
    ) -> Sighting:
        """As `identify`, for what `embed` gave."""
        database = self._database
        self._reviser.keep_up()
        recalled = self._reindexer.recall(crops, camera, _RECALLED_FOR_A_TRACK)
        with self._reindexer.embedded(crops) as (index, vector):
            now = database.clock.now()
            seen = Stored(new_key(), NOBODY, None, camera, now, start, end, recording)
            match = None
            try:
                others = database.sightings(other.key for other in beside).values()
                excluded = {other.person.number for other in others}
                excluded |= {other.person.number for other in beside if not other.is_stored}
                match = self._association.match(index, seen, vector, excluded)
                with database.transaction():
                    if match and not self.person(match[0].number):  # another process forgot them
                        match = None
                    person = database.numbered(match[0].number) if match else database.person()
                    seen = replace(seen, person=person)
                    database.add(seen, [jpeg_of(crop) for crop in crops])
                    database.put_vector(seen.key, index.version, vector)
                    self._reindexer.keep(seen, recalled)
                    note_together(database, seen, others)
                    self._association.queue(seen.person)
            except StorageError as error:
                self._unstored = str(error)
                if not match:
                    raise
                self._reminders.warn("", f"{error} Known people are still matched.")
                return Sighting(seen.key, *match, is_stored=False)
            self._unstored = None
            index.add([(seen, vector)])
            return Sighting(seen.key, seen.person, match[1] if match else None)

    def extend(self, ends: Mapping[int, float]) -> None:
        """Say until when tracks have been seen, by their sightings' keys."""
        database = self._database
        with database.lock:
            revisions = []
            with database.transaction():
                for key, end in ends.items():
                    database.set_end(key, end, database.clock.now())
                    for seen in database.sightings([key]).values():
                        revisions += self._association.part_clashes(seen)
            self._reviser.announce(revisions)

    def improve(self, sighting: Sighting, crops: Sequence[EmbeddedCrop]) -> None:
        """Replace its crops with ones from more of its track, and have its person reviewed."""
        database = self._database
        with self._reindexer.embedded(crops) as (index, vector):
            with database.transaction():
                kept = database.kept([sighting.key]).values()  # none, if it has been forgotten
                for seen in kept:
                    self._reindexer.replace_crops(seen.key, [crop.jpeg for crop in crops])
                    database.put_vector(seen.key, index.version, vector)
                    self._association.queue(seen.person)
            index.add([(seen, vector) for seen in kept])

    def store_passages(self, sighting: Sighting | None, passages: Sequence[Passage]) -> None:
        """What one track did in zones and at lines. It may have no person."""
        key = sighting.key if sighting and sighting.is_stored else None
        store_passages(self._database, key, passages)

    def hold_revisions(self) -> None:
        """Keep the background from revising for a moment, for a caller who does so itself."""
        self._reviser.hold()

    def revise(self) -> None:
        """Review the people of whom there is news, as the background would."""
        self._reviser.revise()

    def settle(self) -> None:
        """Finish the pending revisions. A young gallery also looks at its early decisions again."""
        self._reviser.settle()

    def revisions_to(self, listener: Listener) -> AbstractContextManager[None]:
        """Within the block, it hears of each batch, on any thread and under the lock."""
        return self._reviser.listening(listener)

    def person_of(self, sighting: Sighting) -> Person | None:
        """Whose it is now. None once it has expired, or its person is forgotten."""
        if not sighting.is_stored:
            return self.person(sighting.person.number)
        seen = self._database.sightings([sighting.key]).get(sighting.key)
        return seen.person if seen else None

    def note_cameras(self, names: Iterable[str]) -> None:
        """A device's own, which search and the map then know before anyone has passed them."""
        with suppress(StorageError):
            note_cameras(self._database, names)

    def links(self) -> list[Link]:
        """The ways that people take between cameras, with their walking times."""
        return links_of(self._database)

    def enrol(self, name: str, images: Images, *, person: int | None = None) -> Person:
        """Keep these pictures under a name, beyond the retention period.

        They go to the numbered `person`, else to whoever has the name, else to the unnamed person
        whom they match, else to a new one.
        """
        name, database = checked_name(name, "name"), self._database
        jpegs = as_jpegs(images, self._size)
        if len(jpegs) > _MAX_ENROLLED_PICTURES:
            raise FedPromptError(
                f"{len(jpegs)} pictures were given. Choose {_MAX_ENROLLED_PICTURES} or fewer."
            )
        recalled = self._reindexer.recall(jpegs, None, _RECALLED_FOR_A_SEARCH)
        with self._reindexer.embedded(jpegs) as (index, vector):
            with database.transaction():
                chosen = database.named(name)
                if person is not None:
                    numbered = database.numbered(person)
                    if chosen and chosen != numbered:
                        raise FedPromptError(
                            f"{name!r} is person {chosen.number}. Choose another name."
                        )
                    if numbered.number != person and numbered.name not in (None, name):
                        raise FedPromptError(
                            f"Person {person} has been merged into {numbered.name!r}. To add "
                            f"{name!r} as someone else, give no number."
                        )
                    chosen = numbered
                    database.confirm(chosen)
                elif not chosen and (match := self._association.search(index, vector, None).match):
                    chosen = None if match.person.name else match.person
                chosen = database.rename(chosen or database.person(), name)
                now = time.time()
                stored_at = database.clock.now()
                seen = Stored(new_key(), chosen, None, None, stored_at, now, now, is_confirmed=True)
                database.add(seen, jpegs)
                database.put_vector(seen.key, index.version, vector)
                self._reindexer.keep(seen, recalled)
                self._association.queue(chosen)
                audit.record(database, "enrol", chosen.number)
            index.add([(seen, vector)])
            return chosen

    def show(self, person: int) -> Profile:
        """Their sightings, and their way across the cameras."""
        return profile_of(self._database, person)

    def crops(self, sighting: Sighting | ShownSighting | int) -> list[bytes]:
        """A sighting's crops, as JPEGs. Only a person's newest sightings have any."""
        return self._database.crops(checked_key(sighting))

    def rename(self, person: int, name: str | None) -> Person:
        """Name a person; None unnames. Unlike `enrol`, it does not keep them beyond retention."""
        return corrections.rename(self._database, person, name)

    def mark_staff(self, person: int, is_staff: bool = True) -> Person:
        """Mark a person as staff, so that reports can leave them out."""
        return corrections.mark_staff(self._database, person, is_staff)

    def merge(self, person: int, into: int) -> Person:
        """Make two people one, for good. `into` stays, unless only the other has a name."""
        return corrections.merge(self._database, person, into)

    def split(self, person: int, sightings: Iterable[Sighting | ShownSighting | int]) -> Person:
        """Give these of their sightings to a new person, whom no review merges with them again."""
        return corrections.split(self._database, person, list(map(checked_key, sightings)))

    def forget(self, person: int) -> None:
        """Erase their name, crops and vectors from the file."""
        with self._database.lock:
            erasing.forget(self._database, person)
            self._reindexer.index().catch_up()

    def person(self, number: int) -> Person | None:
        """Whom a number leads to, through any merges. None once they are forgotten."""
        try:
            return self._database.numbered(number)
        except NoSuchPersonError:
            return None

    def people(self) -> list[Person]:
        """Everyone whom it holds."""
        return [person for person, *_ in self._database.people()]

    def _try_storing(self, worker: Worker) -> None:
        """So that health recovers with the disk, even if nobody comes by."""
        if self._unstored or self._database.has_failed:
            with self._database.lock:
                self._database.try_writing()
                self._unstored = None
        worker.recovered()
        worker.rest(_TRY_EVERY_S)


def _load(
    database: Database,
    embedder: Embedder,
    retention_s: float | None,
    threshold: float | Literal["auto"] | None,
) -> tuple[Database, Claim, Reindexer]:
    """Nothing here needs free space but the settings that change, which the reserve allows."""
    claim = Claim(database)
    with ExitStack() as on_error:
        on_error.callback(claim.release)
        has_moved = claim.take(embedder)
        with database.transaction(is_urgent=True):
            if retention_s:
                database.set("retention_s", retention_s)
            if threshold is not None:
                database.set("threshold", None if threshold == AUTO else threshold)
        try:
            erasing.expire(database)
            for _ in shrinking(database, rewrite_up_to=math.inf):
                pass
        except StorageError as error:  # the worker tries again
            log.warning("%s", error)
        reindexer = Reindexer(database, embedder)
        if has_moved:
            reindexer.take_head_start()
        on_error.pop_all()
    return database, claim, reindexer

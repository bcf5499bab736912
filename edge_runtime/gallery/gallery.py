"""Who has been seen, and who a new picture shows."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.mqtt.topics import checked_name
from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.gallery.crops import EmbeddedCrop, as_jpegs, embed, jpeg_of, prototype
from fedprompt.edge_runtime.gallery.database import (
    Database,
    NoSuchPersonError,
    Person,
    Stored,
    new_key,
)
from fedprompt.edge_runtime.gallery.index import EmbeddingIndex
from fedprompt.edge_runtime.gallery.limits import (
    CROPS_PER_SIGHTING,
    DEFAULT_THRESHOLD,
    check_threshold,
    parse_duration,
)
from fedprompt.edge_runtime.gallery.reindexer import Reindexer, store_prompts
from fedprompt.edge_runtime.gallery.retention import Retention
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.inference.runner import Images

log = logging.getLogger(__name__)

_SIGHTINGS_COMPARED = 256
_MAX_ENROLLED_PICTURES = 32  # in one call


@dataclass(frozen=True)
class Match:
    person: Person
    similarity: float  # 0 for a typical stranger, 1 for the same picture
    device: str | None  # of the closest sighting; None for this one
    camera: str | None  # None for an enrolment
    seen_at: float  # in seconds since 1970


@dataclass(frozen=True)
class Found:
    match: Match | None  # None means unknown
    candidates: list[Match]  # the closest people, whether or not they reach the threshold
    threshold: float


@dataclass(frozen=True)
class Sighting:
    key: int
    person: Person
    similarity: float | None  # None for someone new


class Gallery:
    """A file of people. Every method is safe to call from any thread.

    Inside a `with` block, it deletes what has expired and follows the embedder's prompts.
    `retention`, such as "12h", and `threshold` stay in the file until given again.
    """

    def __init__(
        self,
        embedder: Embedder,
        path: str | os.PathLike[str],
        *,
        retention: str | None = None,
        threshold: float | None = None,
    ) -> None:
        retention_s = None if retention is None else parse_duration(retention)
        check_threshold(threshold)
        self._size = embedder.bundle.architecture.size
        self._reminders = Reminders(log)
        self._database = database = Database(Path(path).expanduser())
        with database.transaction():
            _claim(database, embedder)
            if retention_s:
                database.set("retention_s", retention_s)
            if threshold is not None:
                database.set("threshold", threshold)
            database.expire()
        self._reindexer = Reindexer(database, embedder)
        self._unstored: str | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Gallery:
        self._cleanup.enter_context(self.maintained(Supervisor()))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @contextmanager
    def maintained(self, supervisor: Supervisor) -> Iterator[None]:
        """As `with`, for a program that has other workers too."""
        hours = self._database.retention_s / 3600
        log.info(
            "Gallery: sightings are kept for %.4g hours; the threshold is %g", hours, self.threshold
        )
        retention = Retention(self._database, self._reindexer)
        with (
            supervisor.running("gallery retention", retention.step),
            supervisor.running("gallery reindexing", self._reindexer.step),
        ):
            yield

    @property
    def threshold(self) -> float:
        return float(self._database.setting("threshold") or DEFAULT_THRESHOLD)

    @property
    def is_behind(self) -> bool:
        """Whether it still matches with older prompts than the embedder's."""
        return self._reindexer.is_behind

    @property
    def problem(self) -> str | None:
        """Why the last sighting could not be stored."""
        return self._unstored

    def search(self, images: Images, *, camera: str | None = None, limit: int = 5) -> Found:
        """Who these pictures of one person show. Nothing is stored."""
        with self._reindexer.embedded(as_jpegs(images, self._size)) as (index, vector):
            found = self._find(index, vector, camera)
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

    def identify(self, crops: Images, camera: str, beside: Collection[Sighting] = ()) -> Sighting:
        """Match one track's crops, or add them as a new person. It cannot be anyone `beside` it."""
        camera = checked_name(camera, "camera name")
        return self.identify_embedded(as_jpegs(crops, self._size), camera, beside)

    def identify_embedded(
        self, crops: Sequence[bytes | EmbeddedCrop], camera: str, beside: Collection[Sighting] = ()
    ) -> Sighting:
        """As `identify`, for what `embed` gave."""
        crops = crops[:CROPS_PER_SIGHTING]
        jpegs = [jpeg_of(crop) for crop in crops]
        with self._reindexer.embedded(crops) as (index, vector):
            match = self._find(index, vector, camera, {s.person.number for s in beside}).match
            key = new_key()
            try:
                with self._database.transaction():
                    person = self._database.person(match.person.fleet_id if match else None)
                    seen = Stored(key, person, None, camera, time.time())
                    self._database.add(seen, jpegs, [other.key for other in beside])
                    self._database.put_vector(key, index.version, vector)
            except StorageError as error:
                self._unstored = str(error)
                if not match:
                    raise
                self._reminders.warn("", f"{error} Known people are still matched.")
                return Sighting(key, match.person, match.similarity)
            self._unstored = None
            index.add([(seen, vector)])
            return Sighting(key, person, match.similarity if match else None)

    def still_shows(self, crop: Images, sighting: Sighting) -> bool:
        """False if a tracker has since slipped to someone else."""
        with self._reindexer.embedded(as_jpegs(crop, self._size)) as (index, vector):
            for seen, own in self._database.vectors([sighting.key], index.version):
                return index.compare(own, vector, seen.view) >= self.threshold
            return False  # forgotten, or expired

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
        with self._reindexer.embedded(jpegs) as (index, vector):
            with database.transaction():
                chosen = database.named(name)
                if person is not None:
                    if chosen and chosen.number != person:
                        raise FedPromptError(
                            f"{name!r} is person {chosen.number}. Choose another name."
                        )
                    chosen = database.numbered(person)
                elif not chosen and (match := self._find(index, vector, None).match):
                    chosen = None if match.person.name else match.person
                chosen = database.rename(chosen or database.person(), name)
                seen = Stored(new_key(), chosen, None, None, time.time())
                database.add(seen, jpegs)
                database.put_vector(seen.key, index.version, vector)
            index.add([(seen, vector)])
            return chosen

    def forget(self, person: int) -> None:
        """Erase their name, crops and vectors from the file."""
        with self._database.lock:
            self._database.forget(person)
            self._reindexer.index().catch_up()

    def person(self, number: int) -> Person | None:
        """None once they are forgotten."""
        try:
            return self._database.numbered(number)
        except NoSuchPersonError:
            return None

    def people(self) -> list[Person]:
        return [person for person, *_ in self._database.people()]

    def _find(
        self,
        index: EmbeddingIndex,
        vector: np.ndarray,
        camera: str | None,
        excluded: Collection[int] = (),
    ) -> Found:
        nearest, best = index.nearest(vector, camera, _SIGHTINGS_COMPARED), dict[int, Match]()
        stored, threshold = self._database.sightings(nearest), self.threshold
        for key, value in nearest.items():
            if (seen := stored.get(key)) and seen.person.number not in excluded:
                match = Match(seen.person, value, seen.device, seen.camera, seen.seen_at)
                best.setdefault(seen.person.number, match)
        candidates = list(best.values())
        return Found(
            _agreed([m for m in candidates if m.similarity >= threshold]), candidates, threshold
        )


def _agreed(matches: list[Match]) -> Match | None:
    """The best. If devices gave one person two ids before they met, all move to the smaller."""
    if not matches or matches[0].person.name:
        return matches[0] if matches else None
    best_of_each = {match.device: match for match in reversed(matches)}
    return min(best_of_each.values(), key=lambda match: match.person.fleet_id)


def _claim(database: Database, embedder: Embedder) -> None:
    fingerprint = embedder.bundle.manifest.fingerprint
    if (stored := database.setting("fingerprint")) is None:
        database.set("fingerprint", fingerprint)
        store_prompts(database, embedder)
    elif stored != fingerprint:
        raise FedPromptError(
            f"{database.path} was made with another bundle than {embedder.bundle.folder}. "
            "Use that bundle, or another --state."
        )

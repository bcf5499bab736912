"""What the cameras tell the identity service of their tracklets, and what they hear back."""

import hashlib
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from fedprompt.edge_runtime.video.cropping import ID_AFTER_S, Crop
from fedprompt.edge_runtime.video.tracklets import Tracklet
from fedprompt.protocol.tracks import (
    FIRST_CROPS,
    Alert,
    Answer,
    Assigned,
    Deferred,
    EmbeddedCrop,
    Embedding,
    Erasure,
    Passage,
    Renamed,
    Revision,
    Sighting,
    SimilarityScale,
    TrackUpdate,
    Unassigned,
    new_key,
)

TOLD_EVERY_S = 30.0  # at least, of a track or a stay that goes on: what a kill can cost

_IMPROVES_AT = 1.5  # times its age when its crops were last sent


class CropEmbedding(Protocol):
    """Embeds crops with the prompts that the service matches with."""

    def __call__(self, images: Sequence[np.ndarray]) -> list[EmbeddedCrop]: ...

    def embedding(self, crops: Sequence[EmbeddedCrop]) -> Embedding: ...


class SiteLink(Protocol):
    """The way to the identity service. Unless it is told to wait, no call blocks or raises."""

    @property
    def crops(self) -> CropEmbedding: ...

    @property
    def scale(self) -> SimilarityScale: ...

    @property
    def footage(self) -> Mapping[str, int]:
        """What names each camera's file, from one run to the next."""

    @property
    def is_ready(self) -> bool:
        """False while it backs off, after a track could not be identified."""

    def set_waiting(self, waits: bool) -> None:
        """If it waits, a call returns once it is answered, and ids change on `review` alone."""

    def identify(self, track: TrackUpdate) -> None:
        """Ask for a new track's person. The answer is a `Sighting`, or says why not yet."""

    def update(self, tracks: Sequence[TrackUpdate]) -> None: ...

    def store_passages(self, key: int | None, passages: list[Passage]) -> None: ...

    def note_progress(self, camera: str, seconds: float) -> None:
        """Say that all of a camera's tracks up to there have been sent. Infinity ends a file."""

    def review(self, *, settles: bool = False) -> None:
        """Say that a frame's news has been sent."""

    def answers(self) -> Iterator[Answer]:
        """Take those that have come, in order."""

    def tick(self) -> None:
        """Call it once a step, with or without news."""

    def close(self) -> None: ...


class Associator:
    """Keeps the service told of all cameras' tracklets."""

    def __init__(self, link: SiteLink) -> None:
        self.link = link
        self._recording = new_key()
        self._in_view: dict[int, Tracklet] = {}  # those that it has been told of, by their keys
        self._on_identified: dict[int, Callable[[Tracklet], None]] = {}
        self._changes = deque[Revision | Alert | Renamed | Erasure]()
        self._has_news = False
        self._keys_of_footage: set[int] = set()  # of this run
        self._quiet_at: dict[str, float] = {}  # by camera, while nothing has been sent since

    def begin_recording(self) -> None:
        """Later tracks were not with earlier ones, even if a clock that was set back says so."""
        self._recording = new_key()

    def embed(self, crops: Sequence[Crop]) -> list[EmbeddedCrop]:
        return self.link.crops([crop.pixels for crop in crops])

    def compare(
        self, camera: str, first: Sequence[EmbeddedCrop], second: Sequence[EmbeddedCrop]
    ) -> float:
        """Give 0 for typical strangers, and 1 for the same picture."""
        embedding = self.link.crops.embedding
        return self.link.scale.compare(embedding(first).vector, embedding(second).vector, camera)

    def strangers_reach(self) -> float:
        return self.link.scale.strangers_reach

    def identify(
        self, camera: str, tracklet: Tracklet, on_identified: Callable[[Tracklet], None]
    ) -> None:
        """Ask who it is, if it is ready. One that has ended is asked about in any case, once."""
        is_allowed = not tracklet.has_had_last_try if tracklet.has_ended else self.link.is_ready
        if not (_is_ready(tracklet) and is_allowed):
            return
        # So that the service knows who is in view with it.
        if stale := [own for own in self._in_view.values() if own.told_end < tracklet.start]:
            self.link.update([self._update_of(own, with_crops=False) for own in stale])
        # Their times say so too, unless the disk is full.
        beside = [
            own.sighting.person.number
            for own in self._in_view.values()
            if own.sighting and own.camera == camera and own.overlaps(tracklet)
        ]
        tracklet.key, tracklet.camera = (key := self._key_for(camera, tracklet)), camera
        self._quiet_at.pop(camera, None)
        tracklet.has_had_last_try = tracklet.has_ended
        self._in_view[key] = tracklet
        self._on_identified[key] = on_identified
        self._has_news = True
        self.link.identify(
            replace(self._update_of(tracklet, with_crops=True), excluded=tuple(beside))
        )
        self._take_answers()

    def improve(self, tracklet: Tracklet) -> None:
        """Send its newer crops, less often as it goes on, and once more at its end."""
        album = tracklet.album
        is_due = album.has_changed and tracklet.age_s >= _IMPROVES_AT * album.stored_at_age_s
        is_due = is_due or tracklet.has_ended
        if _stored_key(tracklet) and (is_due or _is_overdue(tracklet)):
            updates = [self._update_of(tracklet, with_crops=is_due and album.has_changed)]
            updates += [  # so that the service knows for how long they were beside it
                self._update_of(own, with_crops=False)
                for own in self._in_view.values()
                if own.camera == tracklet.camera and own.told_end < own.last.time
            ]
            self.link.update(updates)
            self._has_news = True
        if tracklet.key and tracklet.has_ended and not tracklet.awaits_person:
            self._in_view.pop(tracklet.key, None)
            self._on_identified.pop(tracklet.key, None)

    def store_passages(self, tracklet: Tracklet, passages: list[Passage]) -> None:
        """A stay may be sent again as it goes on, if its track `is_stored`."""
        if not tracklet.is_forgotten:
            self._quiet_at.pop(passages[0].camera, None)
            self.link.store_passages(_stored_key(tracklet), passages)

    def note_quiet(self, camera: str, seconds: float) -> None:
        """Say that nobody is in view, so that a later run over its file could begin here."""
        if seconds - self._quiet_at.get(camera, -math.inf) >= TOLD_EVERY_S:
            self._quiet_at[camera] = seconds
            self.link.note_progress(camera, seconds)

    def note_end(self, camera: str) -> None:
        """Say that a file has been read to its end, and all of its tracks seen off."""
        self.link.note_progress(camera, math.inf)

    def review(self) -> None:
        if self._has_news:
            self._has_news = False
            self.link.review()

    def take_revisions(self) -> Iterator[tuple[Revision | Alert, Tracklet | None]]:
        """Apply what has changed. Give each revision or alert with its tracklet, if still open."""
        self._take_answers()
        while self._changes:
            match change := self._changes.popleft():
                case Revision():
                    if (tracklet := self._in_view.get(change.key)) and tracklet.sighting:
                        tracklet.sighting = tracklet.sighting.after(change)
                    yield change, tracklet
                case Alert():
                    yield change, self._in_view.get(change.key)
                case Renamed():
                    for own in self._in_view.values():
                        if own.sighting and own.sighting.person.number == change.person.number:
                            own.sighting = own.sighting.after(change)
                case Erasure():
                    for key, own in list(self._in_view.items()):
                        if key in change.keys or _is_among(own.sighting, change.people):
                            self._on_identified.pop(key, None)
                            self._in_view.pop(key).forget()
                            own.is_forgotten = not change.has_expired

    def _take_answers(self) -> None:
        """People are given at once. Other changes wait for `take_revisions`, in their order."""
        for answer in self.link.answers():
            match answer:
                case Sighting():
                    self._give_person(answer)
                case Assigned() if answer.sighting.key in self._on_identified:
                    self._give_person(answer.sighting)
                case Assigned():
                    self._changes.append(answer.as_revision())
                case Deferred() if answer.key in self._on_identified:
                    self._in_view[answer.key].is_deferred = True
                case Unassigned() if self._on_identified.pop(answer.key, None):
                    self._keys_of_footage.discard(answer.key)
                    self._in_view.pop(answer.key).key = None
                case Revision() | Alert() | Renamed() | Erasure():
                    self._changes.append(answer)

    def _give_person(self, sighting: Sighting) -> None:
        if on_identified := self._on_identified.pop(sighting.key, None):
            self._in_view[sighting.key].sighting = sighting
            on_identified(self._in_view[sighting.key])

    def _key_for(self, camera: str, tracklet: Tracklet) -> int:
        """A file's track gets the same key in every run, so that it is stored once."""
        if (footage := self.link.footage.get(camera)) is None:
            return new_key()
        first = tracklet.history[0]
        key = footage
        while key == footage or key in self._keys_of_footage:
            origin = f"{key} {first.frame} {first.box.round().tolist()}"
            key = int.from_bytes(hashlib.sha256(origin.encode()).digest()[:8], "big") >> 2
        self._keys_of_footage.add(key)
        return key

    def _update_of(self, tracklet: Tracklet, *, with_crops: bool) -> TrackUpdate:
        """Describe it as it stands, and note that the service knows this much."""
        assert tracklet.key is not None and tracklet.camera is not None
        album, embedding = tracklet.album, None
        if crops := album.crops if with_crops else []:
            embedding = album.embedding or self.link.crops.embedding(crops)
            album.mark_stored(tracklet.age_s)
        tracklet.told_end = tracklet.last.time
        return TrackUpdate(
            key=tracklet.key,
            camera=tracklet.camera,
            start=tracklet.start,
            end=tracklet.last.time,
            recording=self._recording,
            footage=self.link.footage.get(tracklet.camera),
            embedding=embedding,
            crops=tuple(crop.jpeg for crop in crops),
            is_scrap=tracklet.is_scrap,
        )


def _is_ready(tracklet: Tracklet) -> bool:
    if tracklet.key or tracklet.is_forgotten or not (tracklet.crops and tracklet.is_confirmed):
        return False
    cannot_wait = tracklet.has_ended or tracklet.age_s >= ID_AFTER_S
    return cannot_wait or len(tracklet.crops) >= FIRST_CROPS


def _is_overdue(tracklet: Tracklet) -> bool:
    return tracklet.last.time - tracklet.told_end >= TOLD_EVERY_S


def _stored_key(tracklet: Tracklet) -> int | None:
    return tracklet.key if tracklet.is_stored else None


def _is_among(sighting: Sighting | None, people: frozenset[int]) -> bool:
    """One that could not be stored has no key that an erasure would list."""
    return bool(sighting and not sighting.is_stored and sighting.person.number in people)

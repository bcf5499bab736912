"""Every call that the stages make to the gallery: to embed, to compare, and to ask who it is."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.gallery.crops import EmbeddedCrop
from fedprompt.edge_runtime.gallery.gallery import Gallery
from fedprompt.edge_runtime.video.cropping import ID_AFTER_S, Crop
from fedprompt.edge_runtime.video.tracklets import Tracklet
from fedprompt.identity.counting.visits import Passage
from fedprompt.identity.limits import FIRST_CROPS
from fedprompt.identity.sightings import Revision, new_key

_IMPROVES_AT = 3  # times its age when its crops were last stored


class Associator:
    """Keeps the gallery told of all cameras' tracklets. Errors go no further than its workers."""

    def __init__(self, gallery: Gallery, new_worker: Callable[[str], Worker]) -> None:
        self._gallery = gallery
        self._identifying = new_worker("association")
        self._revising = new_worker("revision")
        self._naming = new_worker("names")
        self._counting = new_worker("zone counts")
        self._recording = new_key()
        self._in_view: dict[int, Tracklet] = {}  # by their sightings' keys
        self._has_news = False
        self._blames_storage = False
        self._revisions = deque[Sequence[Revision]]()
        self._cleanup = ExitStack()
        self._cleanup.enter_context(gallery.revisions_to(self._revisions.append))

    @property
    def has_revisions(self) -> bool:
        """Until they are taken, tracklets may have outdated people."""
        return bool(self._revisions)

    def recover(self) -> None:
        """Errors of the gallery's file end with their cause, though no track may come for hours."""
        workers = self._identifying, self._revising, self._naming, self._counting
        if not any(worker.problem for worker in workers):
            self._blames_storage = False
        elif self._gallery.is_failing:
            self._blames_storage = True
        elif self._blames_storage:
            for worker in workers:
                worker.recovered()

    def begin_recording(self) -> None:
        """Later tracks were not with earlier ones, even if a clock that was set back says so."""
        self._recording = new_key()

    def embed(self, crops: Sequence[Crop]) -> list[EmbeddedCrop]:
        return self._gallery.embed([crop.pixels for crop in crops])

    def compare(
        self, camera: str, first: Sequence[EmbeddedCrop], second: Sequence[EmbeddedCrop]
    ) -> float:
        """0 for typical strangers, and 1 for the same picture."""
        return self._gallery.similarity(first, second, camera)

    def strangers_reach(self) -> float:
        return self._gallery.strangers_reach()

    def identify(self, camera: str, tracklet: Tracklet) -> bool:
        """Return whether it has now got a person. One who has left is asked about in any case."""
        if not _is_ready(tracklet) or not (tracklet.has_ended or self._identifying.is_due):
            return False
        with self._revising.attempt():
            # So that the gallery knows who is in view with it.
            self._tell_ends([t for t in self._in_view.values() if t.told_end < tracklet.start])
        with self._identifying.attempt():
            others = [own for own in self._in_view.values() if own.overlaps(tracklet)]
            sighting = tracklet.sighting = self._gallery.identify_embedded(
                tracklet.album.crops,
                camera,
                tracklet.start,
                tracklet.last.time,
                recording=self._recording,
                # Their times say so too, unless the disk is full.
                beside=[own.sighting for own in others if own.sighting and own.camera == camera],
            )
            tracklet.album.mark_stored(tracklet.age_s)
            tracklet.camera = camera
            tracklet.told_end = tracklet.last.time
            self._in_view[sighting.key] = tracklet
            self._has_news = True
        return tracklet.sighting is not None

    def improve(self, tracklet: Tracklet) -> None:
        """Store its newer crops, less often as it goes on, and once more at its end."""
        album = tracklet.album
        is_due = tracklet.age_s >= _IMPROVES_AT * album.stored_at_age_s and self._revising.is_due
        if tracklet.sighting and (tracklet.has_ended or (album.has_changed and is_due)):
            with self._revising.attempt():
                self._tell_ends([tracklet])
                if album.has_changed:
                    self._gallery.improve(tracklet.sighting, album.crops)
                album.mark_stored(tracklet.age_s)
                self._has_news = True
            if tracklet.has_ended:
                self._in_view.pop(tracklet.sighting.key, None)

    def refresh(self, tracklet: Tracklet) -> None:
        """Its person may have been named or forgotten."""
        if not (sighting := tracklet.sighting):
            return
        with self._naming.attempt():
            person = self._gallery.person_of(sighting)
            if person is None:
                self._in_view.pop(sighting.key, None)
                tracklet.forget()
            elif not self.has_revisions:
                tracklet.sighting = replace(sighting, person=person)

    def store_passages(self, tracklet: Tracklet, passages: Sequence[Passage]) -> None:
        with self._counting.attempt():
            self._gallery.store_passages(tracklet.sighting, passages)

    def hold_background(self) -> None:
        """So that files give the same events each time. `revise` then takes its place."""
        self._gallery.hold_revisions()

    def revise(self) -> None:
        if self._has_news:
            self._has_news = False
            with self._revising.attempt():
                self._gallery.revise()

    def settle(self) -> None:
        with self._revising.attempt():
            self._gallery.settle()

    def take_revisions(self) -> Iterator[tuple[Revision, Tracklet | None]]:
        """Each with its tracklet, if that is still open, which then has its new person."""
        while self._revisions:
            for revision in self._revisions.popleft():
                tracklet = self._in_view.get(revision.sighting.key)
                if tracklet and tracklet.sighting:
                    tracklet.sighting = replace(tracklet.sighting, person=revision.sighting.person)
                yield revision, tracklet

    def close(self) -> None:
        self._cleanup.close()

    def _tell_ends(self, tracklets: Sequence[Tracklet]) -> None:
        stored = [(own.sighting, own) for own in tracklets]
        if ends := {seen.key: own.last.time for seen, own in stored if seen and seen.is_stored}:
            self._gallery.extend(ends)
        for tracklet in tracklets:
            tracklet.told_end = tracklet.last.time


def _is_ready(tracklet: Tracklet) -> bool:
    if tracklet.sighting or not tracklet.crops or not tracklet.is_confirmed:
        return False
    cannot_wait = tracklet.has_ended or tracklet.age_s >= ID_AFTER_S
    return cannot_wait or len(tracklet.crops) >= FIRST_CROPS

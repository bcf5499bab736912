"""Every call that the stages make to the gallery: to embed, to compare, and to ask who it is."""

from collections.abc import Sequence
from dataclasses import replace

from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.gallery.crops import EmbeddedCrop
from fedprompt.edge_runtime.gallery.gallery import Gallery
from fedprompt.identity.limits import CROPS_PER_SIGHTING
from fedprompt.edge_runtime.video.cropping import ID_AFTER_S, Crop
from fedprompt.edge_runtime.video.tracklets import Tracklet


class Associator:
    """Gives each tracklet a person, once. Errors in that go no further than its workers."""

    def __init__(self, gallery: Gallery, identifying: Worker, refreshing: Worker) -> None:
        self._gallery = gallery
        self._identifying = identifying
        self._refreshing = refreshing

    def embed(self, crops: Sequence[Crop]) -> list[EmbeddedCrop]:
        return self._gallery.embed([crop.pixels for crop in crops])

    def compare(
        self, camera: str, first: Sequence[EmbeddedCrop], second: Sequence[EmbeddedCrop]
    ) -> float:
        """0 for typical strangers, and 1 for the same picture."""
        return self._gallery.similarity(first, second, camera)

    def identify(self, camera: str, tracklet: Tracklet) -> bool:
        """Return whether it has now got a person. One who has left is asked about in any case."""
        if not _is_ready(tracklet) or not (tracklet.has_ended or self._identifying.is_due):
            return False
        with self._identifying.attempt():
            beside = [other.sighting for other in tracklet.beside if other.sighting]
            tracklet.sighting = self._gallery.identify_embedded(tracklet.crops, camera, beside)
            tracklet.beside = set()
        return tracklet.sighting is not None

    def refresh(self, tracklet: Tracklet) -> None:
        """Its person may have been named or forgotten."""
        if not (sighting := tracklet.sighting):
            return
        with self._refreshing.attempt():
            if person := self._gallery.person(sighting.person.number):
                tracklet.sighting = replace(sighting, person=person)
            else:
                tracklet.sighting = None
                tracklet.crops = []  # what was forgotten must not be stored again


def _is_ready(tracklet: Tracklet) -> bool:
    if tracklet.sighting or not tracklet.crops or not tracklet.is_confirmed:
        return False
    cannot_wait = tracklet.has_ended or tracklet.age_s >= ID_AFTER_S
    return cannot_wait or len(tracklet.crops) >= CROPS_PER_SIGHTING

"""Who a tracklet is. No other stage asks the gallery that."""

from dataclasses import replace

from fedprompt.edge_runtime.gallery.gallery import Gallery
from fedprompt.edge_runtime.gallery.limits import CROPS_PER_SIGHTING
from fedprompt.edge_runtime.video.tracklets import Tracklet

_PATIENCE_S = 2.5  # then fewer crops will do


class Associator:
    """Gives each of one camera's tracklets a person, once."""

    def __init__(self, gallery: Gallery, camera: str) -> None:
        self._gallery = gallery
        self._camera = camera

    def is_ready(self, tracklet: Tracklet) -> bool:
        if tracklet.sighting or not tracklet.crops or not tracklet.is_confirmed:
            return False
        cannot_wait = tracklet.has_ended or tracklet.age_s >= _PATIENCE_S
        return cannot_wait or len(tracklet.crops) >= CROPS_PER_SIGHTING

    def identify(self, tracklet: Tracklet) -> None:
        beside = [other.sighting for other in tracklet.beside if other.sighting]
        tracklet.sighting = self._gallery.identify_embedded(tracklet.crops, self._camera, beside)
        tracklet.beside = set()

    def refresh(self, tracklet: Tracklet) -> None:
        """Its person may have been named or forgotten."""
        if not (sighting := tracklet.sighting):
            return
        if person := self._gallery.person(sighting.person.number):
            tracklet.sighting = replace(sighting, person=person)
        else:
            tracklet.sighting = None
            tracklet.crops = []  # what was forgotten must not be stored again

"""Appearance corrects the tracker: a track that changed person is cut."""

from fedprompt.edge_runtime.gallery.crops import EmbeddedCrop
from fedprompt.edge_runtime.gallery.gallery import Gallery
from fedprompt.edge_runtime.gallery.limits import CROPS_PER_SIGHTING
from fedprompt.edge_runtime.video.tracklets import Tracklet, Tracklets


class Continuity:
    """Gives each embedded crop to the tracklet that it shows."""

    def __init__(self, tracklets: Tracklets, gallery: Gallery, camera: str) -> None:
        self._tracklets = tracklets
        self._gallery = gallery
        self._camera = camera

    def add(self, tracklet: Tracklet, crop: EmbeddedCrop) -> None:
        if tracklet.in_doubt and tracklet.crops:
            similarity = self._gallery.similarity(tracklet.crops, [crop], self._camera)
            if similarity < self._gallery.threshold:
                tracklet = self._tracklets.cut(tracklet)
                tracklet.cropped_at = tracklet.last.seconds
        tracklet.in_doubt = False
        tracklet.poor_crop = None
        tracklet.crops = [*tracklet.crops, crop][-CROPS_PER_SIGHTING:]

    def part_twins(self) -> None:
        """If two in one frame are the same person, the one that was checked longer ago is not."""
        people = set[int]()
        present = self._tracklets.present
        for tracklet in sorted(present, key=lambda own: (own.in_doubt, -own.cropped_at)):
            if sighting := tracklet.sighting:
                if sighting.person.number in people:
                    self._tracklets.cut(tracklet)
                people.add(sighting.person.number)

"""The stages that each camera has for itself, and the events that come of them."""

from collections.abc import Callable

from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.events.types import Event, FrameTracked, Identified, Left
from fedprompt.edge_runtime.gallery.gallery import Gallery
from fedprompt.edge_runtime.video.association import Associator
from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.continuity import Continuity
from fedprompt.edge_runtime.video.cropping import Crop, last_resorts, pick_crops
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.tracking import Tracker
from fedprompt.edge_runtime.video.tracklets import Tracklet, Tracklets

_BETWEEN_REFRESHES_S = 1.0


class CameraStages:
    """Takes one camera from boxes to people: `track`, `pick_crops`, `associate`, `report`."""

    def __init__(
        self, camera: str, gallery: Gallery, emit: Callable[[Event], None], association: Worker
    ) -> None:
        self.tracklets = Tracklets()
        self.continuity = Continuity(self.tracklets, gallery, camera)
        self._camera = camera
        self._emit = emit
        self._association = association
        self._associator = Associator(gallery, camera)
        self._tracker: Tracker | None = None
        self._refreshed_at = 0.0
        self._read_problem: str | None = None

    def track(self, frame: Frame, boxes: Boxes, rate: float) -> None:
        self._tracker = self._tracker or Tracker(rate)
        self.tracklets.update(frame, self._tracker(boxes.within(frame), frame.seconds))

    def end_tracks(self) -> None:
        self._tracker = None
        self.tracklets.end_all()

    def pick_crops(self, frame: Frame | None) -> list[Crop]:
        crops = pick_crops(frame, self.tracklets.present) if frame else []
        cropped = {crop.tracklet for crop in crops}
        others = [own for own in self.tracklets.present if own not in cropped]
        return crops + last_resorts([*others, *self.tracklets.ended])

    def associate(self, may_ask: bool) -> None:
        """One who has left is asked about even while the gallery is given a rest."""
        while self.tracklets.ended:
            self._see_off(self.tracklets.ended[0])
            del self.tracklets.ended[0]
        if may_ask:
            self._refresh_now_and_then()
            for tracklet in self.tracklets.present:
                self._identify(tracklet)
        self.continuity.part_twins()

    def report(self, frame: Frame) -> None:
        tracks = tuple(tracklet.snapshot() for tracklet in self.tracklets.present)
        self._emit(FrameTracked(camera=self._camera, time=frame.time, picture=frame, tracks=tracks))

    def _identify(self, tracklet: Tracklet) -> None:
        if not self._associator.is_ready(tracklet):
            return
        with self._association.attempt():
            self._associator.identify(tracklet)
        if tracklet.sighting:
            time = tracklet.last.time
            self._emit(Identified(camera=self._camera, time=time, track=tracklet.snapshot()))

    def _see_off(self, tracklet: Tracklet) -> None:
        self._refresh(tracklet)
        self._identify(tracklet)
        if tracklet.is_confirmed:
            time = tracklet.last.time
            self._emit(Left(camera=self._camera, time=time, track=tracklet.snapshot()))
        tracklet.beside = set()  # or a chain of them would keep every tracklet alive

    def _refresh_now_and_then(self) -> None:
        if not (present := self.tracklets.present):
            return
        seconds = present[0].last.seconds
        if abs(seconds - self._refreshed_at) >= _BETWEEN_REFRESHES_S:
            self._refreshed_at = seconds
            for tracklet in self.tracklets.open:
                self._refresh(tracklet)

    def _refresh(self, tracklet: Tracklet) -> None:
        if not tracklet.sighting:
            return
        try:
            self._associator.refresh(tracklet)
        except Exception as error:
            self._association.failed(error)
            self._read_problem = self._association.problem
        else:
            if self._association.problem == self._read_problem:  # writing may still be failing
                self._association.recovered()

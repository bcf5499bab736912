"""The stages that each camera has for itself, and the events that come of them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fedprompt.edge_runtime.video.association import Associator
from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.colours import colours_of
from fedprompt.edge_runtime.video.continuity import Continuity
from fedprompt.edge_runtime.video.cropping import Crop, last_resorts, pick_crops
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.tracking import Tracker
from fedprompt.edge_runtime.video.tracklets import Tracklet, Tracklets
from fedprompt.edge_runtime.video.zone_watch import ZoneWatch
from fedprompt.geometry.layout import Layout
from fedprompt.protocol.events import (
    Alerted,
    Corrected,
    Event,
    FrameTracked,
    Identified,
    Left,
    Revised,
    Track,
)
from fedprompt.protocol.tracks import Alert, Revision

_TRACKS_REMEMBERED = 2000


class CameraStages:
    """Takes one camera from boxes to people: `track`, `pick_crops`, `associate`, `report`."""

    def __init__(
        self,
        camera: str,
        associator: Associator,
        emit: Callable[[Event], None],
        layout: Callable[[], Layout] = Layout,
    ) -> None:
        self.tracklets = Tracklets()
        self.continuity = Continuity(
            self.tracklets, partial(associator.compare, camera), associator.strangers_reach
        )
        self._camera = camera
        self._associator = associator
        self._emit = emit
        self._zones = ZoneWatch(camera, self.tracklets, layout, emit, associator.store_passages)
        self._tracker: Tracker | None = None
        self._first_size: tuple[int, int] | None = None
        self._seconds = 0.0  # of the last frame that had its boxes
        self._gone: dict[int, Track] = {}  # by their sightings' keys

    def track(self, frame: Frame, boxes: Boxes, rate: float) -> None:
        boxes = self._zones.admit(frame, boxes.within(frame))
        # An empty frame's pixels are never converted.
        colours = colours_of(frame.pixels, boxes.corners) if len(boxes.scores) else np.empty(0)
        # So that tracks go on through a change of resolution.
        self._first_size = self._first_size or frame.size
        places = boxes.corners * np.tile(np.divide(self._first_size, frame.size), 2)
        self._seconds = frame.seconds
        if boxes.tracks is None:
            self._tracker = self._tracker or Tracker(rate)
            rows = self._tracker(replace(boxes, corners=places), colours, frame.seconds)
        else:
            rows = {track: row for row, track in enumerate(boxes.tracks.tolist())}
        self.tracklets.update(frame, boxes, places, colours, rows)

    def end_tracks(self) -> None:
        self._tracker = None
        self.tracklets.end_all()

    def pick_crops(self, frame: Frame | None) -> list[Crop]:
        crops = pick_crops(frame, self.tracklets.present) if frame else []
        cropped = {crop.tracklet for crop in crops}
        others = [own for own in self.tracklets.present if own not in cropped]
        return crops + last_resorts([*others, *self.tracklets.ended])

    def associate(self) -> None:
        self.see_off_ended()
        for tracklet in self.tracklets.present:
            self._associator.identify(self._camera, tracklet, self._report_identified)
            self._associator.improve(tracklet)
        self._zones.follow(self._seconds)

    def see_off_ended(self) -> None:
        """Report the tracklets that have ended, but for those that still await their person."""
        self._report_handovers()
        self.tracklets.mark_scraps()
        for tracklet in list(self.tracklets.ended):
            self._associator.identify(self._camera, tracklet, self._report_identified)
            if not tracklet.awaits_person:
                self._see_off(tracklet)
                self.tracklets.ended.remove(tracklet)

    def report(self, frame: Frame) -> None:
        """Emit the frame's tracks. Of two that have one person, only the surer is shown as them."""
        present = self.tracklets.present
        by_trust = sorted(present, key=lambda own: (not own.doubted, own.album.count))
        shown = {own.sighting.person.number: own for own in by_trust if own.sighting}.values()
        tracks = tuple(
            own.snapshot_in(frame) if own in shown else _without_person(own.snapshot_in(frame))
            for own in present
        )
        event = FrameTracked(
            camera=self._camera,
            time=frame.time,
            picture=frame,
            tracks=tracks,
            is_detected=all(own.last.frame == frame.number for own in present),
        )
        self._emit(event)
        if not (self.tracklets.open or self.tracklets.ended):
            self._associator.note_quiet(self._camera, frame.seconds)

    def report_revision(
        self, revision: Revision | Alert, tracklet: Tracklet | None, time: float
    ) -> None:
        track = tracklet.snapshot() if tracklet else self._gone.get(revision.key)
        self._emit(revised(revision, track, time))

    def drop_oldest_tracks(self) -> None:
        """For a stream, which never ends. Revisions of those then come without their track."""
        while len(self._gone) > _TRACKS_REMEMBERED:
            del self._gone[next(iter(self._gone))]

    def _report_handovers(self) -> None:
        while self.tracklets.handovers:
            handover = self.tracklets.handovers.pop(0)
            event = Corrected(
                camera=self._camera,
                time=handover.start.time,
                frame=handover.start.frame,
                number=handover.giver,
                track=handover.taker,
            )
            self._emit(event)

    def _report_identified(self, tracklet: Tracklet) -> None:
        time = tracklet.last.time
        self._emit(Identified(camera=self._camera, time=time, track=tracklet.snapshot()))

    def _see_off(self, tracklet: Tracklet) -> None:
        self._associator.improve(tracklet)
        self._zones.see_off(tracklet)
        if tracklet.key:
            self._gone[tracklet.key] = tracklet.snapshot()
        if tracklet.is_confirmed:
            time = tracklet.last.time
            self._emit(Left(camera=self._camera, time=time, track=tracklet.snapshot()))


def _without_person(track: Track) -> Track:
    return replace(track, person=None, similarity=None, probability=None, possibly=None)


def revised(revision: Revision | Alert, track: Track | None, time: float) -> Revised | Alerted:
    if isinstance(revision, Alert):
        return Alerted.of(revision, track)
    return Revised(
        camera=str(revision.camera),
        time=time,
        key=revision.key,
        track=track,
        person=revision.person,
        previous=revision.previous,
        probability=revision.probability,
        possibly=revision.possibly,
    )

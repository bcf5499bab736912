"""Several cameras, taking turns on one thread, with one engine and one gallery."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from fedprompt.edge_runtime.gallery.gallery import Gallery
from fedprompt.edge_runtime.video.boxes import Finder
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.identifying import Identifier, Tracklet
from fedprompt.edge_runtime.video.outputs import Events
from fedprompt.edge_runtime.video.sources.source import Source
from fedprompt.edge_runtime.video.tracking import STARTS_A_TRACK, Tracker

log = logging.getLogger(__name__)

_IDLE_S = 0.2
_REPORT_FILES_S, _REPORT_LIVE_S = 10.0, 300.0


class Writer(Protocol):
    def add(self, frame: Frame, visits: Sequence[Tracklet]) -> None: ...

    def close(self) -> None: ...


class Camera:
    def __init__(
        self,
        source: Source,
        find: Finder,
        gallery: Gallery,
        events: Events,
        writers: Sequence[Writer] = (),
    ) -> None:
        self.source, self._find, self._events, self._writers = source, find, events, writers
        self._identifier = Identifier(gallery, source.name, partial(events.of_visit, source.name))
        self._tracker: Tracker | None = None
        self._connection = self.frames = self._dropped = self._found = self._tracked = 0
        self._began = self._reported_at = time.monotonic()
        self.seconds, self.has_ended = 0.0, False

    def step(self) -> bool:
        """Return whether there was a frame."""
        if (frame := self.source.next_frame()) is None:
            self.has_ended = self.source.has_ended
            if not self.source.is_connected:
                self._disconnect()
            return False
        if frame.connection != self._connection:
            self._disconnect()
        if self._tracker is None:
            self._tracker, self._connection = Tracker(self.source.rate), frame.connection
            if self.source.is_live:
                self._events.write(self.source.name, "connected", frame=frame.number)
        if boxes := self._find(frame):
            visits = self._identifier.update(
                frame, self._tracker(boxes.within(frame), frame.seconds)
            )
            self._found, self._tracked = (
                self._found + len(boxes.scores),
                self._tracked + len(visits),
            )
            for writer in self._writers:
                writer.add(frame, visits)
        self.frames += 1
        self.seconds, self._dropped = frame.seconds, frame.number - self.frames
        interval_s = _REPORT_LIVE_S if self.source.is_live else _REPORT_FILES_S
        if time.monotonic() - self._reported_at > interval_s:
            self._report()
        return True

    def finish(self) -> None:
        self._identifier.end_all()
        self._report()
        if self._found and not self._tracked:
            log.warning(
                "%s: none of %d boxes became a track. That takes scores of %g or more.",
                *(self.source.name, self._found, STARTS_A_TRACK),
            )

    def _disconnect(self) -> None:
        if self._tracker:
            self._tracker = None
            self._identifier.end_all()
            self._events.write(self.source.name, "disconnected")

    def _report(self) -> None:
        self._reported_at = time.monotonic()
        rate = self.frames / (self._reported_at - self._began)
        dropped = f", and {self._dropped:,} dropped" if self.source.is_live else ""
        log.info(
            "%s: %s frames, %.1f a second%s", self.source.name, f"{self.frames:,}", rate, dropped
        )


def run_cameras(
    cameras: Sequence[Camera], wake: threading.Event, between: Callable[[], None]
) -> None:
    """Until every file has ended. Files move in step with each other."""
    running = list(cameras)
    try:
        while running:
            wake.clear()
            due = [camera for camera in running if camera.source.is_live]
            files = [camera for camera in running if not camera.source.is_live]
            due += sorted(files, key=lambda camera: camera.seconds)[:1]
            if not sum(camera.step() for camera in due) and not files:
                wake.wait(_IDLE_S)
            for camera in [camera for camera in running if camera.has_ended]:
                running.remove(camera)
                camera.finish()
            between()
    finally:
        for camera in running:
            camera.finish()

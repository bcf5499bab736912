"""One camera's way through the pipeline, from its source to its sinks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.events.sink import QueuedSinks, Sink, SupervisedSink
from fedprompt.edge_runtime.video.association import Associator
from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.camera_stages import CameraStages
from fedprompt.edge_runtime.video.cropping import Crop
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.given import GivenBoxes
from fedprompt.edge_runtime.video.pacing import SHORTEST_SLOT_S, SLOW_RATE, Pace
from fedprompt.edge_runtime.video.progress import Progress
from fedprompt.edge_runtime.video.sources.source import Source
from fedprompt.geometry.layout import Layout
from fedprompt.protocol.events import Connected, Disconnected, Event, FrameTracked
from fedprompt.protocol.mqtt.health import CameraHealth

_STEP_BACK_S = 1.0
_STEP_FORWARD_S = 30.0  # beyond the stream's own timestamps


@dataclass(frozen=True)
class Camera:
    """A source, with any boxes that replace the detector's, and sinks for its events alone."""

    source: Source
    boxes: GivenBoxes | None = None
    sinks: Sequence[Sink] = ()
    layout: Callable[[], Layout] = Layout  # asked at each frame, as zones may be drawn meanwhile
    every_frame: bool = False  # goes to the detector whole, however certain the tracks are


class Feed:
    """Reads one frame ahead. An error ends a file, and only pauses a stream."""

    def __init__(self, source: Source, worker: Worker) -> None:
        self.source = source
        self._worker = worker
        self._next: Frame | None = None
        self._is_broken = False

    @property
    def has_ended(self) -> bool:
        return self._next is None and (self._is_broken or self.source.has_ended)

    @property
    def was_read_whole(self) -> bool:
        return self.has_ended and not self._is_broken

    def peek(self) -> Frame | None:
        if self._next is None and not self.has_ended and self._worker.is_due:
            try:
                self._next = self.source.next_frame()
            except Exception as error:
                self._worker.failed(error)
                self._is_broken = not self.source.is_live
            if self._next:
                self._worker.recovered()
        return self._next

    def take(self) -> Frame | None:
        frame = self._next
        self._next = None
        return frame


class Lane:
    """The state of one camera. An error in it costs only its own open tracks."""

    def __init__(
        self,
        camera: Camera,
        associator: Associator,
        shared_sinks: QueuedSinks,
        new_worker: Callable[[str], Worker],
    ) -> None:
        self.name = camera.source.name
        self.source = camera.source
        self.given = camera.boxes
        self.feed = Feed(camera.source, new_worker(f"{self.name} frames"))
        self.stages = CameraStages(self.name, associator, self._emit, camera.layout)
        self._own_sinks = [
            SupervisedSink(sink, new_worker(f"{self.name} {sink.name}")) for sink in camera.sinks
        ]
        self.has_finished = False
        self._shared_sinks = shared_sinks
        self._tracking = new_worker(f"{self.name} tracking")
        self._progress = Progress(camera.source, has_given_boxes=camera.boxes is not None)
        self._needs_every_frame = camera.every_frame or camera.boxes is not None
        self._pace = Pace(self.stages.tracklets)
        self._connection: int | None = None
        self._is_announced = False
        self._seconds = 0.0
        self.time = 0.0  # of its newest frame
        self.last_frame: FrameTracked | None = None

    @property
    def state(self) -> CameraHealth:
        return CameraHealth(
            name=self.name,
            connected=self.source.is_connected and not self.has_finished,
            fps=0.0 if self.has_finished else round(self._progress.fps, 1),
            dropped=max(self._progress.dropped, 0),
            ended=self.has_finished and not self.source.is_live,
            finds_nobody=self._progress.finds_nobody,
            slowed=self._pace.is_slowed and self.source.is_connected,
        )

    @property
    def boxes_to_focus_on(self) -> list[np.ndarray]:
        """Without any, the detector looks at the whole frame."""
        tracklets = [] if self._needs_every_frame else self.stages.tracklets.open
        return [own.last.box for own in tracklets]

    @property
    def _rate(self) -> float:
        """The most frames a second that get boxes."""
        most = math.inf if self._needs_every_frame else 1 / SHORTEST_SLOT_S
        return min(self.source.rate, most)

    def is_cut_before(self, frame: Frame | None) -> bool:
        if self._connection is None:
            return False
        if frame:
            return frame.connection != self._connection
        return self.source.is_live and not self.source.is_connected

    def has_clock_stepped(self, frame: Frame | None) -> bool:
        """Whether the time of day was set since its last frame. No track may span that."""
        if not (frame and self.time and self.source.is_live):
            return False
        passed_s = frame.time - self.time
        return not -_STEP_BACK_S < passed_s < frame.seconds - self._seconds + _STEP_FORWARD_S

    def admit(self, frame: Frame) -> None:
        if self._connection is None and self.source.is_live:
            self._is_announced = True
            self._emit(Connected(camera=self.name, time=frame.time, frame=frame.number))
        self._connection = frame.connection
        self.time = frame.time
        self._seconds = frame.seconds
        self._progress.count_frame(frame)
        if self.source.is_live:
            self.stages.drop_oldest_tracks()

    def is_due(self, frame: Frame) -> bool:
        """Whether this frame needs boxes of its own."""
        return self._needs_every_frame or self.source.rate <= SLOW_RATE or self._pace.is_due(frame)

    def can_wait(self, frame: Frame) -> bool:
        return self._pace.can_wait(frame)

    def pass_over(self, frame: Frame) -> None:
        """Report a frame without the detector, for want of time."""
        if self.is_due(frame):
            self._pace.note_delay(frame)
        self.stages.report(frame)

    def track(self, frame: Frame, boxes: Boxes) -> list[Crop]:
        with self._tracking.attempt():
            self.stages.track(frame, boxes, self._rate)
            self._pace.note_detection(frame)
            self._progress.note_overload(self._pace.is_slowed)
            self._progress.count_boxes(len(boxes.scores), len(self.stages.tracklets.present))
            if not self.given:
                self._progress.watch_detector(frame, boxes)
            return self.stages.pick_crops(frame)
        self.stages.end_tracks()
        return self.stages.pick_crops(None)

    def disconnect(self) -> None:
        if self._is_announced:
            self._emit(Disconnected(camera=self.name, time=self.time))
        self._is_announced = False
        self._connection = None

    def finish(self) -> None:
        self.has_finished = True
        self._progress.finish()
        if self.given and self.feed.has_ended:
            self.given.check_length(self.name, self._progress.last_number)

    def close_own_sinks(self) -> None:
        while self._own_sinks:
            self._own_sinks.pop().close()

    def _emit(self, event: Event) -> None:
        for sink in self._own_sinks:
            sink.write(event)
        self._shared_sinks.write(event)
        if isinstance(event, FrameTracked):
            self.last_frame = event  # only now, as another thread may then read its picture

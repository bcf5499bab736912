"""Several cameras on one thread: detect, track, pick crops, embed, associate, report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fedprompt.core.workers import Supervisor, Worker
from fedprompt.edge_runtime.events.sink import Sink, SupervisedSink
from fedprompt.edge_runtime.events.types import Connected, Disconnected, Event
from fedprompt.edge_runtime.gallery.gallery import Gallery
from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.camera_stages import CameraStages
from fedprompt.edge_runtime.video.cropping import Crop
from fedprompt.edge_runtime.video.detection import Detect, Detection
from fedprompt.edge_runtime.video.feed import Feed
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.given import GivenBoxes
from fedprompt.edge_runtime.video.progress import Progress
from fedprompt.edge_runtime.video.sources.source import Source

_IN_STEP_S = 0.5  # that one file may run ahead of another
_MAX_BACKOFF_S = 2.0  # people do not wait


@dataclass(frozen=True)
class Camera:
    """A source, with any boxes that replace the detector's, and sinks for its events alone."""

    source: Source
    boxes: GivenBoxes | None = None
    sinks: Sequence[Sink] = ()


class _Lane:
    """One camera's way through the pipeline. An error in it costs only its own open tracks."""

    def __init__(
        self,
        camera: Camera,
        gallery: Gallery,
        shared_sinks: Sequence[SupervisedSink],
        association: Worker,
        new_worker: Callable[[str], Worker],
    ) -> None:
        self.name = camera.source.name
        self.source = camera.source
        self.given = camera.boxes
        self.feed = Feed(camera.source, new_worker(f"{self.name} frames"))
        self.stages = CameraStages(self.name, gallery, self._emit, association)
        self.own_sinks = [
            SupervisedSink(sink, new_worker(f"{self.name} {sink.name}")) for sink in camera.sinks
        ]
        self.has_finished = False
        self._sinks = [*shared_sinks, *self.own_sinks]
        self._tracking = new_worker(f"{self.name} tracking")
        self._progress = Progress(camera.source)
        self._connection: int | None = None
        self._is_announced = False
        self._time = 0.0

    def is_cut_before(self, frame: Frame | None) -> bool:
        if self._connection is None:
            return False
        if frame:
            return frame.connection != self._connection
        return self.source.is_live and not self.source.is_connected

    def admit(self, frame: Frame) -> None:
        if self._connection is None and self.source.is_live:
            self._is_announced = True
            self._emit(Connected(camera=self.name, time=frame.time, frame=frame.number))
        self._connection = frame.connection
        self._time = frame.time
        self._progress.count_frame(frame)

    def track(self, frame: Frame, boxes: Boxes) -> list[Crop]:
        with self._tracking.attempt():
            self.stages.track(frame, boxes, self.source.rate)
            self._progress.count_boxes(len(boxes.scores), len(self.stages.tracklets.present))
            return self.stages.pick_crops(frame)
        self.stages.end_tracks()
        return self.stages.pick_crops(None)

    def disconnect(self) -> None:
        if self._is_announced:
            self._emit(Disconnected(camera=self.name, time=self._time))
        self._is_announced = False
        self._connection = None

    def finish(self) -> None:
        self.has_finished = True
        self._progress.finish()
        if self.given and self.feed.has_ended:
            self.given.check_length(self.name, self._progress.frames)

    def _emit(self, event: Event) -> None:
        for sink in self._sinks:
            sink.write(event)


class Pipeline:
    """Turns cameras' frames into events. It has no thread: its owner calls `step` in a loop."""

    def __init__(
        self,
        cameras: Sequence[Camera],
        detector: Detect | None,
        gallery: Gallery,
        sinks: Sequence[Sink],
        supervisor: Supervisor,
    ) -> None:
        self._gallery = gallery
        self._supervisor = supervisor
        self._workers: list[Worker] = []
        self._detection = Detection(detector, self._new_worker("detection")) if detector else None
        self._embedding = self._new_worker("embedding")
        self._association = self._new_worker("association")
        shared = [SupervisedSink(sink, self._new_worker(sink.name)) for sink in sinks]
        self._lanes = [
            _Lane(camera, gallery, shared, self._association, self._new_worker)
            for camera in cameras
        ]
        self._sinks = shared + [sink for lane in self._lanes for sink in lane.own_sinks]

    @property
    def has_ended(self) -> bool:
        return all(lane.has_finished for lane in self._lanes)

    def failed_workers(self) -> list[str]:
        """The names of those that have ever failed, so that results may be missing."""
        return [worker.name for worker in self._workers if worker.state.failures]

    def step(self) -> bool:
        """Process a frame of each camera that has one. Return whether any had. It never waits."""
        frames = self._take_frames()
        boxes = self._detect(frames)
        self._embed({lane: lane.track(frames[lane], boxes[lane]) for lane in boxes})
        may_ask = self._association.is_due
        for lane in boxes:
            lane.stages.associate(may_ask)
            lane.stages.report(frames[lane])
        return bool(frames)

    def close(self) -> None:
        """End the open tracks, and close the sinks."""
        try:
            for lane in self._lanes:
                if not lane.has_finished:
                    self._end_tracks(lane)
                    lane.finish()
        finally:
            while self._sinks:
                self._sinks.pop().close()

    def _take_frames(self) -> dict[_Lane, Frame]:
        """From every stream, and from the files that are not ahead of the others."""
        waiting = {}
        for lane in self._lanes:
            if not lane.has_finished and (frame := self._peek(lane)):
                waiting[lane] = frame
        recorded = [frame.time for lane, frame in waiting.items() if not lane.source.is_live]
        until = min(recorded, default=0) + _IN_STEP_S
        frames = {
            lane: frame
            for lane, frame in waiting.items()
            if lane.source.is_live or frame.time <= until
        }
        for lane, frame in frames.items():
            lane.feed.take()
            lane.admit(frame)
        return frames

    def _peek(self, lane: _Lane) -> Frame | None:
        frame = lane.feed.peek()
        if lane.is_cut_before(frame):
            self._end_tracks(lane)
            lane.disconnect()
        if lane.feed.has_ended:
            self._end_tracks(lane)
            lane.finish()
        return frame

    def _detect(self, frames: dict[_Lane, Frame]) -> dict[_Lane, Boxes]:
        """Without the frames that nothing is known about."""
        wanted = {lane.name: frame for lane, frame in frames.items() if not lane.given}
        detected = self._detection(wanted) if self._detection else {}
        found = {
            lane: lane.given(frame) if lane.given else detected.get(lane.name)
            for lane, frame in frames.items()
        }
        return {lane: boxes for lane, boxes in found.items() if boxes is not None}

    def _embed(self, crops: dict[_Lane, list[Crop]]) -> None:
        batch = [(lane, crop) for lane, own in crops.items() for crop in own]
        if not batch or not self._embedding.is_due:
            return
        with self._embedding.attempt():
            embedded = self._gallery.embed([crop.pixels for _, crop in batch])
            for (lane, crop), result in zip(batch, embedded, strict=True):
                lane.stages.continuity.add(crop.tracklet, result)

    def _end_tracks(self, lane: _Lane) -> None:
        lane.stages.end_tracks()
        self._embed({lane: lane.stages.pick_crops(None)})
        lane.stages.associate(may_ask=False)

    def _new_worker(self, name: str) -> Worker:
        if any(worker.name == name for worker in self._workers):
            name = f"{name} {len(self._workers)}"  # the supervisor would drop its namesake
        self._workers.append(self._supervisor.worker(name, max_backoff_s=_MAX_BACKOFF_S))
        return self._workers[-1]

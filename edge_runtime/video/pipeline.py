"""Several cameras on one thread: detect, track, pick crops, embed, associate, report."""

from collections.abc import Callable, Sequence

from fedprompt.core.workers import Supervisor, Worker
from fedprompt.edge_runtime.events.sink import QueuedSinks, Sink, SupervisedSink
from fedprompt.edge_runtime.video.association import Associator, SiteLink
from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.camera_stages import revised
from fedprompt.edge_runtime.video.cropping import Crop
from fedprompt.edge_runtime.video.detection import Detect, Detection
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.lane import Camera, Lane
from fedprompt.edge_runtime.video.sources.live import MAX_LIVE_FRAMES
from fedprompt.protocol.events import FrameTracked
from fedprompt.protocol.mqtt.health import CameraHealth

__all__ = ["Camera", "Pipeline"]

_IN_STEP_S = 0.5  # that one file may run ahead of another
_MAX_BACKOFF_S = 2.0  # people do not wait


class Pipeline:
    """Turns cameras' frames into events. Its owner calls `step` in a loop, on the video thread.

    The identity service and the shared sinks work on other threads. Streams never wait for those.
    Files do, so that they give the same events on every run.
    """

    def __init__(
        self,
        cameras: Sequence[Camera],
        detector: Detect | None,
        open_link: Callable[[Callable[[str], Worker]], SiteLink],
        sinks: Sequence[Sink],
        supervisor: Supervisor,
    ) -> None:
        self._supervisor = supervisor
        self._workers: list[Worker] = []
        self._detection = Detection(detector, self._new_worker("detection")) if detector else None
        self._embedding = self._new_worker("embedding")
        self._link = open_link(self._new_worker)
        self._associator = Associator(self._link)
        shared = QueuedSinks([SupervisedSink(sink, self._new_worker(sink.name)) for sink in sinks])
        self._shared_sinks = shared
        self._lanes = [
            Lane(camera, self._associator, shared, self._new_worker) for camera in cameras
        ]
        self._has_finished = False

    @property
    def has_ended(self) -> bool:
        return all(lane.has_finished for lane in self._lanes)

    def camera_states(self) -> list[CameraHealth]:
        """Safe from any thread."""
        return [lane.state for lane in self._lanes]

    def last_frame(self, camera: str) -> FrameTracked | None:
        """Safe from any thread."""
        return next((lane.last_frame for lane in self._lanes if lane.name == camera), None)

    def failed_workers(self) -> list[str]:
        """The names of those that have ever failed, so that results may be missing."""
        return [worker.name for worker in self._workers if worker.state.failures]

    def step(self) -> bool:
        """Process a frame of each camera that has one, and return whether any had."""
        self._link.set_waiting(not self._is_live)
        self.report_revisions()
        for lane in self._lanes:
            if lane.source.is_live and not lane.has_finished:
                self._catch_up(lane)
        frames = self._take_frames()
        due = {lane: frame for lane, frame in frames.items() if lane.is_due(frame)}
        boxes = self._detect(due)
        self._embed({lane: lane.track(frames[lane], boxes[lane]) for lane in boxes})
        self.report_revisions()
        for lane in self._lanes:
            if lane in boxes:
                lane.stages.associate()
            else:
                lane.stages.see_off_ended()
        self._associator.review()
        self.report_revisions()
        for lane, frame in frames.items():
            if lane in boxes or lane not in due:
                lane.stages.report(frame)
        self._link.tick()
        if not self._is_live:
            self._shared_sinks.wait()
        return bool(frames)

    def report_revisions(self) -> None:
        """Also after `finish`, as users may go on correcting people."""
        for revision, tracklet in self._associator.take_revisions():
            time = max(lane.time for lane in self._lanes) or revision.end
            for lane in self._lanes:
                if lane.name == revision.camera:
                    lane.stages.report_revision(revision, tracklet, time)
                    break
            else:  # a camera of an earlier run
                self._shared_sinks.write(revised(revision, None, time))

    def finish(self) -> None:
        """End the open tracks, settle the ids of files, and close each camera's own sinks."""
        if self._has_finished:
            return
        self._has_finished = True
        is_complete = self.has_ended  # or else it is being stopped
        try:
            self._link.set_waiting(True)
            self.report_revisions()
            for lane in self._lanes:
                self._end_tracks(lane)
                if not lane.has_finished:
                    lane.finish()
            self._associator.review()
            if not self._is_live:
                self._link.review(settles=True)
            self.report_revisions()
            self._shared_sinks.wait(is_patient=is_complete)
        finally:
            self._link.set_waiting(False)
            for lane in self._lanes:
                lane.close_own_sinks()

    def close(self) -> None:
        try:
            self.finish()
        finally:
            self._link.close()
            self.report_revisions()
            self._shared_sinks.close()

    @property
    def _is_live(self) -> bool:
        return any(lane.source.is_live for lane in self._lanes)

    def _catch_up(self, lane: Lane) -> None:
        """Pass a stream's stale frames on without the detector.

        Each camera then gets one detection a step, so overload lowers their rates evenly.
        """
        for _ in range(MAX_LIVE_FRAMES):
            frame = self._peek(lane)
            if not (frame and frame.is_stale and lane.can_wait(frame)):
                return
            lane.feed.take()
            lane.admit(frame)
            lane.pass_over(frame)

    def _take_frames(self) -> dict[Lane, Frame]:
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

    def _peek(self, lane: Lane) -> Frame | None:
        frame = lane.feed.peek()
        if lane.is_cut_before(frame):
            self._end_tracks(lane)
            lane.disconnect()
        if lane.has_clock_stepped(frame):
            self._end_tracks(lane)
            self._associator.begin_recording()
        if lane.feed.has_ended:
            self._end_tracks(lane)
            lane.finish()
        if lane.feed.was_read_whole and not lane.stages.tracklets.ended:
            self._associator.note_end(lane.name)
        return frame

    def _detect(self, frames: dict[Lane, Frame]) -> dict[Lane, Boxes]:
        """Without the frames that nothing is known about."""
        detected = {}
        if detection := self._detection:
            wanted = {
                lane.name: detection.focused(lane.name, frame, lane.boxes_to_focus_on)
                for lane, frame in frames.items()
                if not lane.given
            }
            detected = detection(wanted, [own.name for own in frames if own.stages.tracklets.open])
        found = {
            lane: lane.given(frame) if lane.given else detected.get(lane.name)
            for lane, frame in frames.items()
        }
        return {lane: boxes for lane, boxes in found.items() if boxes is not None}

    def _embed(self, crops: dict[Lane, list[Crop]]) -> None:
        batch = [(lane, crop) for lane, own in crops.items() for crop in own]
        if not batch or not self._embedding.is_due:
            return
        with self._embedding.attempt():
            embedded = self._associator.embed([crop for _, crop in batch])
            for (lane, crop), result in zip(batch, embedded, strict=True):
                lane.stages.continuity.add(crop.tracklet, result, crop.seen)

    def _end_tracks(self, lane: Lane) -> None:
        lane.stages.end_tracks()
        self._embed({lane: lane.stages.pick_crops(None)})
        lane.stages.associate()

    def _new_worker(self, name: str) -> Worker:
        if any(worker.name == name for worker in self._workers):
            name = f"{name} {len(self._workers)}"  # the supervisor would drop its namesake
        self._workers.append(self._supervisor.worker(name, max_backoff_s=_MAX_BACKOFF_S))
        return self._workers[-1]

"""How a camera is doing, for the log, the API and the heartbeat."""

import logging
import math
import time

from fedprompt.edge_runtime.video.boxes import STARTS_A_TRACK, Boxes
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.motion import MissedPeople
from fedprompt.edge_runtime.video.sources.source import Source
from fedprompt.protocol.mqtt.health import FINDS_NOBODY, SLOWED

log = logging.getLogger(__name__)

_REPORT_FILES_S = 10.0
_REPORT_LIVE_S = 300.0
_RATE_WINDOW_S = 10.0
_BETWEEN_MARKS_S = 1.0
_MOTION_IN_A_RECORDING_S = 3.0  # it may be short, and no more evidence will come
_BETWEEN_WARNINGS_S = 3600.0


class Progress:
    """Counts one camera's frames and boxes."""

    def __init__(self, source: Source, *, has_given_boxes: bool = False) -> None:
        self.frames = 0  # that were taken
        self.last_number = 0  # of the newest, as a recording may be resumed
        self.dropped = 0
        self.finds_nobody = False
        self._source = source
        self._has_given_boxes = has_given_boxes
        self._missed = MissedPeople()
        self._warned_at: dict[str, float] = {}
        self._detections = 0
        self._has_tracked = False
        self._began = time.monotonic()
        self._reported_at = self._began
        self._marks: tuple[tuple[float, int], ...] = ()  # recent times, and the frames by then

    @property
    def fps(self) -> float:
        """Safe from any thread. It falls to 0 when frames stop, whatever the cause."""
        now = time.monotonic()
        for marked_at, frames in self._marks:
            if 0 < now - marked_at <= _RATE_WINDOW_S:
                return (self.frames - frames) / (now - marked_at)
        return 0.0

    def count_frame(self, frame: Frame) -> None:
        self.frames += 1
        self.last_number = frame.number
        if self._source.is_live:
            self.dropped = frame.number - self.frames
        self._mark()
        interval_s = _REPORT_LIVE_S if self._source.is_live else _REPORT_FILES_S
        if time.monotonic() - self._reported_at > interval_s:
            self._report()

    def count_boxes(self, detected: int, tracked: int) -> None:
        self._detections += detected
        self._has_tracked |= tracked > 0

    def watch_detector(self, frame: Frame, boxes: Boxes) -> None:
        self._missed.watch(frame, has_people=bool((boxes.scores >= STARTS_A_TRACK).any()))
        self._note_suspicion(self._missed.are_suspected())

    def note_overload(self, is_slowed: bool) -> None:
        if is_slowed:
            self._warn_now_and_then(SLOWED)

    def finish(self) -> None:
        self._report()
        if not self._source.is_live:
            self._note_suspicion(self._missed.are_suspected(_MOTION_IN_A_RECORDING_S))
        if self._detections and not self._has_tracked:
            need = "the score that the detector was opened with, which --detector-score lowers"
            log.warning(
                "%s: none of %d boxes became a track. That takes %s.",
                self._source.name,
                self._detections,
                f"scores of {STARTS_A_TRACK:g} or more" if self._has_given_boxes else need,
            )

    def _note_suspicion(self, finds_nobody: bool) -> None:
        self.finds_nobody = finds_nobody
        if finds_nobody:
            self._warn_now_and_then(FINDS_NOBODY)

    def _warn_now_and_then(self, warning: str) -> None:
        if time.monotonic() - self._warned_at.get(warning, -math.inf) > _BETWEEN_WARNINGS_S:
            self._warned_at[warning] = time.monotonic()
            log.warning("%s", warning.format(camera=self._source.name))

    def _mark(self) -> None:
        now = time.monotonic()
        if not self._marks or now - self._marks[-1][0] >= _BETWEEN_MARKS_S:
            recent = (mark for mark in self._marks if now - mark[0] <= _RATE_WINDOW_S)
            self._marks = (*recent, (now, self.frames))

    def _report(self) -> None:
        self._reported_at = time.monotonic()
        rate = self.frames / (self._reported_at - self._began)
        dropped = f", and {self.dropped:,} dropped" if self._source.is_live else ""
        log.info(
            "%s: %s frames, %.1f a second%s", self._source.name, f"{self.frames:,}", rate, dropped
        )

"""How a camera is doing, for the log, the API and the heartbeat."""

import logging
import time
from dataclasses import dataclass

from fedprompt.edge_runtime.video.boxes import STARTS_A_TRACK
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.sources.source import Source

log = logging.getLogger(__name__)

_REPORT_FILES_S = 10.0
_REPORT_LIVE_S = 300.0
_RATE_WINDOW_S = 10.0
_BETWEEN_MARKS_S = 1.0


@dataclass(frozen=True, kw_only=True)
class CameraState:
    """One camera's health at one moment."""

    name: str
    connected: bool  # False too for a recording that has ended
    fps: float  # frames processed a second, over the last 10 s
    dropped: int  # frames that were decoded but not processed, since the start
    ended: bool = False  # a recording, read to its end


class Progress:
    """Counts one camera's frames and boxes."""

    def __init__(self, source: Source) -> None:
        self.frames = 0
        self.dropped = 0
        self._source = source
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
        self.dropped = frame.number - self.frames
        self._mark()
        interval_s = _REPORT_LIVE_S if self._source.is_live else _REPORT_FILES_S
        if time.monotonic() - self._reported_at > interval_s:
            self._report()

    def count_boxes(self, detected: int, tracked: int) -> None:
        self._detections += detected
        self._has_tracked |= tracked > 0

    def finish(self) -> None:
        self._report()
        if self._detections and not self._has_tracked:
            log.warning(
                "%s: none of %d boxes became a track. That takes scores of %g or more.",
                self._source.name,
                self._detections,
                STARTS_A_TRACK,
            )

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

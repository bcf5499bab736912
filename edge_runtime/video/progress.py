"""What the log says about how a camera is doing."""

import logging
import time

from fedprompt.edge_runtime.video.boxes import STARTS_A_TRACK
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.sources.source import Source

log = logging.getLogger(__name__)

_REPORT_FILES_S = 10.0
_REPORT_LIVE_S = 300.0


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

    def count_frame(self, frame: Frame) -> None:
        self.frames += 1
        self.dropped = frame.number - self.frames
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

    def _report(self) -> None:
        self._reported_at = time.monotonic()
        rate = self.frames / (self._reported_at - self._began)
        dropped = f", and {self.dropped:,} dropped" if self._source.is_live else ""
        log.info(
            "%s: %s frames, %.1f a second%s", self._source.name, f"{self.frames:,}", rate, dropped
        )

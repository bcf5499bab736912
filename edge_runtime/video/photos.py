"""Finding the people in a photo. Importing this needs no `video` extra."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from fedprompt.core.errors import FedPromptError, require_extra

if TYPE_CHECKING:
    from fedprompt.edge_runtime.video.detectors import Detector


class PhotoDetector:
    """Uses the device's detector. Without one, it opens one when asked, but fetches nothing."""

    def __init__(
        self, detector: Detector | None, open_detector: Callable[[], Detector], *, has_file: bool
    ) -> None:
        self._detector = detector
        self._open_detector = open_detector
        self._has_file = has_file
        self._opening = threading.Lock()

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """From RGB to rows of left, top, right and bottom."""
        require_extra("video", "Finding people in a photo")
        import av

        from fedprompt.edge_runtime.video.boxes import STARTS_A_TRACK
        from fedprompt.edge_runtime.video.frames import Frame

        frame = Frame(av.VideoFrame.from_ndarray(pixels, "rgb24"), number=1, seconds=0)
        boxes = self._opened()([frame])[0].within(frame)
        return boxes.corners[boxes.scores >= STARTS_A_TRACK]

    def _opened(self) -> Detector:
        from fedprompt.edge_runtime.video.detectors import default

        with self._opening:
            if not self._detector:
                if not (self._has_file or default.is_fetched(default.DEFAULT)):
                    raise FedPromptError("This device has no detector. Give one with --detector.")
                self._detector = self._open_detector()
            return self._detector

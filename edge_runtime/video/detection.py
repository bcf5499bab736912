"""The detection stage: one batch across cameras, of the frames that may show someone."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.video.boxes import NOBODY, Boxes
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.motion import Focus, MotionGate

Detect: TypeAlias = Callable[[Sequence[Frame]], list[Boxes]]


class Detection:
    """Runs the detector, and keeps a frame that it fails on from costing other cameras theirs."""

    def __init__(self, detector: Detect, worker: Worker) -> None:
        self._detector = detector
        self._worker = worker
        self._gates = defaultdict[str, MotionGate](MotionGate)
        self._failing: set[str] = set()
        self._focuses = defaultdict[str, Focus](Focus)

    def focused(self, camera: str, frame: Frame, followed: Sequence[np.ndarray]) -> Frame:
        """With the part to look at, for a detector that saves by it. `followed` are boxes."""
        # While nobody is followed, no earlier frame counts. So a recording that is resumed there
        # gets the same boxes, which name its tracks.
        if not (followed and getattr(self._detector, "has_windows", False)):
            self._focuses.pop(camera, None)
            return frame
        shares = np.array(followed) / (frame.size * 2)
        return replace(frame, focus=self._focuses[camera].within(frame, shares))

    def __call__(self, frames: Mapping[str, Frame], busy: Collection[str]) -> dict[str, Boxes]:
        """By camera, without those that it failed on. `busy` cameras are following someone."""
        batch = {name: frame for name, frame in frames.items() if name not in self._failing}
        found = self._attempt(batch, busy)
        for name in frames:
            if name not in found:
                found |= self._attempt({name: frames[name]}, busy=[name])
        if found and not self._failing:
            self._worker.recovered()
        return found

    def _attempt(self, frames: Mapping[str, Frame], busy: Collection[str]) -> dict[str, Boxes]:
        try:
            found = self._detect(frames, busy)
        except Exception as error:
            self._worker.failed(error)
            self._failing.update(frames)
            return {}
        self._failing.difference_update(frames)
        return found

    def _detect(self, frames: Mapping[str, Frame], busy: Collection[str]) -> dict[str, Boxes]:
        for name in busy:
            self._gates.pop(name, None)  # a new one lets its first frame through
        wanted = {
            name: frame
            for name, frame in frames.items()
            if name in busy or self._gates[name].lets_through(frame)
        }
        detected = self._detector(list(wanted.values())) if wanted else []
        return dict.fromkeys(frames, NOBODY) | dict(zip(wanted, detected, strict=True))

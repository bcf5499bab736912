"""The detection stage: one batch across cameras."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.frames import Frame

Detect: TypeAlias = Callable[[Sequence[Frame]], list[Boxes]]


class Detection:
    """Runs the detector, and keeps a frame that it fails on from costing other cameras theirs."""

    def __init__(self, detector: Detect, worker: Worker) -> None:
        self._detector = detector
        self._worker = worker
        self._failing: set[str] = set()

    def __call__(self, frames: Mapping[str, Frame]) -> dict[str, Boxes]:
        """By camera, without those that it failed on."""
        found = self._detect({name: frames[name] for name in frames if name not in self._failing})
        for name in frames:
            if name not in found and name in self._failing:
                found |= self._detect({name: frames[name]})
        if found and not self._failing:
            self._worker.recovered()
        return found

    def _detect(self, frames: Mapping[str, Frame]) -> dict[str, Boxes]:
        if not frames:
            return {}
        try:
            found = dict(zip(frames, self._detector(list(frames.values())), strict=True))
        except Exception as error:
            self._worker.failed(error)
            self._failing.update(frames)
            return {}
        self._failing.difference_update(frames)
        return found

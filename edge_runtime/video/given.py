"""A user's own detections or tracks, from a MOT file."""

import logging
from pathlib import Path

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.data.mot_rows import read_people
from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.frames import Frame

log = logging.getLogger(__name__)


class GivenBoxes:
    """Stands in for the detector, and for the tracker too if the file has ids."""

    def __init__(self, path: Path) -> None:
        rows = np.array(sorted(read_people(path)))
        if not len(rows):
            raise FedPromptError(f"{path} holds no boxes of people. Check the file.")
        frames = rows[:, 0]
        tracks = rows[:, 1]
        boxes = rows[:, 2:6]
        scores = rows[:, 6]
        if boxes[:, 2:].max() <= 1:
            raise FedPromptError(f"No box in {path} is over 1 pixel in size. Write them in pixels.")
        if frames[0] == 0:
            log.info("%s has a frame 0, which is taken as the video's first", path)
        self._path = path
        self._frames = frames + (frames[0] == 0)
        starts = boxes[:, :2] - 1
        self._corners = np.hstack([starts, starts + boxes[:, 2:]])
        if not ((scores >= 0) & (scores <= 1)).all():
            log.info("The scores in %s are not from 0 to 1, so every box is trusted", path)
            scores = np.ones_like(scores)
        has_tracks = tracks.min() >= 0 and len(np.unique(rows[:, :2], axis=0)) == len(rows)
        self._tracks = tracks.astype(int) if has_tracks else None
        self._scores = np.ones_like(scores) if has_tracks else scores  # a tracker has judged them
        self._last_frame = int(self._frames[-1])
        # A detector that ran on every nth frame did not find the others empty.
        self._stride = int(np.gcd.reduce(np.diff(self._frames).astype(int))) or 1
        log.info("%s: %d %s", path, len(rows), "tracked boxes" if has_tracks else "detections")

    def __call__(self, frame: Frame) -> Boxes | None:
        """None for a frame that the file passes over."""
        if (frame.number - self._last_frame) % self._stride:
            return None
        own = slice(*np.searchsorted(self._frames, (frame.number, frame.number + 1)))
        tracks = None if self._tracks is None else self._tracks[own]
        return Boxes(self._corners[own], self._scores[own], tracks)

    def check_length(self, camera: str, frames: int) -> None:
        if self._last_frame > frames:
            log.warning(
                "%s goes on to frame %d, but %s has %d. Check that they belong together.",
                self._path,
                self._last_frame,
                camera,
                frames,
            )

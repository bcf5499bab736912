"""A user's own detections or tracks, from a MOT file."""

import logging
from pathlib import Path

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import reading
from fedprompt.data.mot_rows import UNKNOWN, Row, each_row, person_class
from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.frames import Frame

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 200_000_000  # about 4 million rows


class GivenBoxes:
    """Stands in for the detector, and for the tracker too if the file has ids.

    Rows may come in any order. They are sorted, and held in memory.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        log.info("Reading the boxes in %s", path)
        rows = _sorted_people(path)
        frames, tracks, scores = rows[:, 0].astype(int), rows[:, 1], rows[:, 6]
        if frames[0] == 0:
            log.info("%s has a frame 0, which is taken as the video's first", path)
            frames += 1
        has_scores = np.all((scores >= 0) & (scores <= 1))
        if not has_scores:
            log.info("The scores in %s are not from 0 to 1, so every box is trusted", path)
        repeats = (np.diff(frames) == 0) & (np.diff(tracks) == 0)
        has_tracks = tracks.min() >= 0 and not repeats.any()
        starts = rows[:, 2:4] - 1
        self._frames = frames
        self._corners = np.hstack([starts, starts + rows[:, 4:6]])
        self._tracks = (tracks % 2**63).astype(int) if has_tracks else None
        # Tracked boxes are trusted too, as a tracker has judged them.
        self._scores = scores.copy() if has_scores and not has_tracks else np.ones(len(rows))
        self._last_frame = int(frames[-1])
        # A detector that ran on every nth frame did not find the others empty.
        self._stride = int(np.gcd.reduce(np.diff(frames))) or 1
        log.info("%s: %d %s", path, len(rows), "tracked boxes" if has_tracks else "detections")

    def __call__(self, frame: Frame) -> Boxes | None:
        """Return a frame's boxes, or None if the file passes over it."""
        if (frame.number - self._last_frame) % self._stride:
            return None
        own = np.arange(*np.searchsorted(self._frames, [frame.number, frame.number + 1]))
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


def _sorted_people(path: Path) -> np.ndarray:
    """Read the rows of people as (N, 7): frame, track, left, top, width, height and score."""
    with reading(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise FedPromptError(
                f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB. "
                "Drop its boxes of low scores, or split it and its video into parts."
            )
    rows = np.fromiter(each_row(path), np.dtype((float, len(Row._fields))))
    scores, kinds = rows[:, 6], rows[:, 7]
    rows = rows[(scores != 0) & np.isin(kinds, [person_class(kinds), UNKNOWN]), :7]
    if not len(rows):
        raise FedPromptError(f"{path} holds no boxes of people. Check the file.")
    if rows[:, 4:6].max() <= 1:
        raise FedPromptError(f"No box in {path} is over 1 pixel in size. Write them in pixels.")
    return rows[np.lexsort(rows.T[::-1])]

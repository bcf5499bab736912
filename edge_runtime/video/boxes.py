"""Boxes of people in one frame."""

from dataclasses import dataclass

import numpy as np

from fedprompt.edge_runtime.video.frames import Frame

MIN_SCORE = 0.2  # boxes below the tracker's own threshold can still carry a track on


@dataclass(frozen=True)
class Boxes:
    """Aligned arrays, a row for each person."""

    corners: np.ndarray  # (n, 4): left, top, right, bottom, in pixels
    scores: np.ndarray
    tracks: np.ndarray | None = None

    def within(self, frame: Frame) -> "Boxes":
        """Cut to the frame, without those that are left with nothing."""
        width, height = frame.size
        corners = self.corners.clip(0, (width, height, width, height))
        kept = (corners[:, 2:] - corners[:, :2] >= 1).all(1)
        tracks = None if self.tracks is None else self.tracks[kept]
        return Boxes(corners[kept], self.scores[kept], tracks)

    def covered(self) -> np.ndarray:
        """For each, the largest share of it that lies in another."""
        corners = self.corners
        starts = np.maximum(corners[:, None, :2], corners[None, :, :2])
        ends = np.minimum(corners[:, None, 2:], corners[None, :, 2:])
        shared = (ends - starts).clip(0).prod(2)
        areas = shared.diagonal().copy()
        np.fill_diagonal(shared, 0)
        return shared.max(1, initial=0) / areas

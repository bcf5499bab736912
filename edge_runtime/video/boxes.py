"""Boxes of people in one frame."""

from dataclasses import dataclass

import numpy as np

from fedprompt.edge_runtime.video.frames import Frame

STARTS_A_TRACK = 0.5  # a score
MIN_SCORE = 0.2  # a weaker box than that can still carry a track on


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
        return Boxes(corners, self.scores, self.tracks).only(kept)

    def only(self, kept: np.ndarray) -> "Boxes":
        tracks = None if self.tracks is None else self.tracks[kept]
        return Boxes(self.corners[kept], self.scores[kept], tracks)


NOBODY = Boxes(np.empty((0, 4)), np.empty(0))


def shares_inside(corners: np.ndarray) -> np.ndarray:
    """(n, n): the share of each row's box that lies in each other box."""
    starts = np.maximum(corners[:, None, :2], corners[None, :, :2])
    ends = np.minimum(corners[:, None, 2:], corners[None, :, 2:])
    areas = (ends - starts).clip(0).prod(2)
    shares = areas / areas.diagonal()[:, None]
    np.fill_diagonal(shares, 0)
    return shares

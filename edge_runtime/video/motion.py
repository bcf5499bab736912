"""The motion gate: a scene in which nothing has changed needs no detector."""

import numpy as np

from fedprompt.edge_runtime.video.frames import Frame

_CELLS = (96, 72)  # across and down; averaging over one removes a sensor's noise
_MIN_CHANGE = 8  # grey levels, in any one cell
_LONGEST_REST_S = 5.0  # in case someone came too faintly to notice


class MotionGate:
    """Compares with the last frame that it let through, so that slow motion adds up."""

    def __init__(self) -> None:
        self._reference: np.ndarray | None = None
        self._opened_at = 0.0

    def lets_through(self, frame: Frame) -> bool:
        cells = frame.resized(*_CELLS, "gray").astype(np.int16)
        has_rested = abs(frame.seconds - self._opened_at) >= _LONGEST_REST_S
        if self._reference is None or has_rested or _has_moved(cells - self._reference):
            self._reference = cells
            self._opened_at = frame.seconds
            return True
        return False


def _has_moved(change: np.ndarray) -> bool:
    """A flicker of the whole picture is no motion."""
    return bool(np.abs(change - change.mean()).max() >= _MIN_CHANGE)

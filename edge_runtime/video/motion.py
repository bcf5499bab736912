"""Motion: a scene without any needs no detector, and one with much should have people."""

import math

import numpy as np

from fedprompt.edge_runtime.video.frames import Frame

_CELLS = (96, 72)  # across and down; averaging over one removes a sensor's noise
_MIN_CHANGE = 8  # grey levels, in any one cell
_LONGEST_REST_S = 5.0  # in case someone came too faintly to notice
_WHOLE_EVERY_S = 2.0  # likewise

_BETWEEN_LOOKS_S = 0.5
_LOOKS_REMEMBERED = 60
_RESTLESS = 0.3  # the share of looks in which a cell changed
_PATCH = 3  # cells across and down
_SOLID = 0.85  # the share of a patch's cells that changed
_DOWNPOUR = 0.25  # and of the whole picture's
_LONG_MOTION_S = 60.0
_HARDLY_ANY = 0.05
_MEMORY_S = 3600.0


class MotionGate:
    """Compares with the last frame that it let through, so that slow motion adds up."""

    def __init__(self) -> None:
        self._reference: np.ndarray | None = None
        self._opened_at = 0.0

    def lets_through(self, frame: Frame) -> bool:
        cells = _cells_of(frame)
        has_rested = abs(frame.seconds - self._opened_at) >= _LONGEST_REST_S
        if self._reference is None or has_rested or _changed(cells, self._reference).any():
            self._reference = cells
            self._opened_at = frame.seconds
            return True
        return False


class Focus:
    """Finds the part of a frame that holds all who are followed, and all that has changed."""

    def __init__(self) -> None:
        self._cells: np.ndarray | None = None
        self._slot = math.nan

    def within(self, frame: Frame, followed: np.ndarray) -> np.ndarray | None:
        """Corners as shares of the frame, like `followed`. Now and then None, for all of it."""
        before, self._cells = self._cells, _cells_of(frame)
        slot, self._slot = self._slot, frame.seconds // _WHOLE_EVERY_S
        if before is None or slot != self._slot:
            return None
        changed = np.argwhere(_changed(self._cells, before))[:, ::-1]
        points = np.vstack([followed.reshape(-1, 2), changed / _CELLS, (changed + 1) / _CELLS])
        return np.concatenate([points.min(0), points.max(0)])


class MissedPeople:
    """Suspects that the detector is blind to a camera's people: things move, and it finds nobody.

    Only solid patches of change that last count as motion, which leaves out rain and a change of
    slides. So do only places that are usually still, which leaves out screens and leaves. The
    suspicion ends when people are found, and fades when the motion stops.
    """

    def __init__(self) -> None:
        self._cells: np.ndarray | None = None
        self._seconds = 0.0
        self._restlessness = np.zeros(_CELLS[::-1])  # the share of recent looks that saw a change
        self._was_moving = False
        self._unexplained_s = 0.0
        self._found_s = 0.0

    def are_suspected(self, after_s: float = _LONG_MOTION_S) -> bool:
        """Whether there was this much motion lately, and someone was found in hardly any of it."""
        return self._unexplained_s >= max(after_s, self._found_s / _HARDLY_ANY)

    def watch(self, frame: Frame, has_people: bool) -> None:
        passed_s = abs(frame.seconds - self._seconds)
        if passed_s < _BETWEEN_LOOKS_S:
            return
        self._seconds = frame.seconds
        kept = math.exp(-passed_s / _MEMORY_S)
        counted_s = min(passed_s, 2 * _BETWEEN_LOOKS_S)  # a gap in the video is no evidence
        is_moving = self._sees_motion(frame)
        is_unexplained = is_moving and self._was_moving and not has_people
        self._unexplained_s = kept * self._unexplained_s + is_unexplained * counted_s
        self._found_s = kept * self._found_s + has_people * counted_s
        self._was_moving = is_moving

    def _sees_motion(self, frame: Frame) -> bool:
        before, self._cells = self._cells, _cells_of(frame)
        if before is None:
            return False
        changed = _changed(self._cells, before)
        self._restlessness += (changed - self._restlessness) / _LOOKS_REMEMBERED
        moved = changed & (self._restlessness < _RESTLESS)
        patches = moved.reshape(len(moved) // _PATCH, _PATCH, -1, _PATCH).mean((1, 3))
        return bool(patches.max() >= _SOLID and changed.mean() < _DOWNPOUR)


def _cells_of(frame: Frame) -> np.ndarray:
    return frame.resized(*_CELLS, "gray").astype(np.int16)


def _changed(cells: np.ndarray, before: np.ndarray) -> np.ndarray:
    """A flicker of the whole picture is no change."""
    change = cells - before
    return np.abs(change - change.mean()) >= _MIN_CHANGE

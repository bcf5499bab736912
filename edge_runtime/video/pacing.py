"""Which of a camera's frames go to the detector. In the others, people walk on as they were.

Time is cut into slots, and the first frame of each is detected. The less certain the tracks are,
the shorter the slots. They are counted from the source's start, so a recording that is resumed has
the same frames detected.
"""

import math

from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.tracklets import MAX_COVERED, Tracklet, Tracklets

SLOW_RATE = 10  # a camera with no more frames a second than this has all of them detected
SHORTEST_SLOT_S = 1 / 30  # while people overlap in a crowd, which is where tracks slip

_UNCERTAIN_SLOT_S = 0.14  # while someone may be coming, going or passing another
_CERTAIN_SLOT_S = 0.28
_LONGEST_WAIT_S = 1.0  # under overload, as tracks break beyond that
_ROUNDING_S = 0.002  # of timestamps
_CROWD = 4  # people in view
_NEWCOMER_S = 0.5
_JUST_LOST_S = 0.5
_RUNS = 1.5  # heights a second
_SLOWED_WINDOW_S = 10.0
_SLOWED_SHARE = 0.25  # of that time, spent waiting for the detector


class Pace:
    """Says when one camera is due for the detector."""

    def __init__(self, tracklets: Tracklets) -> None:
        self._tracklets = tracklets
        self._detected_s: float | None = None
        self._slot_s = _UNCERTAIN_SLOT_S
        self._due_s = math.inf  # since when it has been kept waiting
        self._waited_s = 0.0  # lately
        self.is_slowed = False  # by overload

    def is_due(self, frame: Frame) -> bool:
        if self._detected_s is None:
            return True
        then, now = ((s + _ROUNDING_S) // self._slot_s for s in (self._detected_s, frame.seconds))
        return now != then

    def can_wait(self, frame: Frame) -> bool:
        """Whether a frame may go undetected though it is due, so that the device catches up."""
        return self._detected_s is not None and frame.seconds - self._detected_s < _LONGEST_WAIT_S

    def note_delay(self, frame: Frame) -> None:
        self._due_s = min(self._due_s, frame.seconds)

    def note_detection(self, frame: Frame) -> None:
        """Call it once the frame's boxes have been tracked."""
        if self._detected_s is not None:
            # Seven detections a second serve well enough to need no warning.
            since_s = max(self._due_s, self._detected_s + _UNCERTAIN_SLOT_S)
            self._waited_s *= math.exp(-abs(frame.seconds - self._detected_s) / _SLOWED_WINDOW_S)
            self._waited_s += max(frame.seconds - since_s, 0)
            self.is_slowed = self._waited_s > _SLOWED_SHARE * _SLOWED_WINDOW_S
        self._detected_s, self._due_s = frame.seconds, math.inf
        self._slot_s = _slot_s(self._tracklets.open, frame)


def _slot_s(tracklets: list[Tracklet], frame: Frame) -> float:
    recent = [own for own in tracklets if frame.seconds - own.last.seconds < _JUST_LOST_S]
    overlapping = [own for own in recent if own.last.covered > MAX_COVERED and own.has_moved]
    if overlapping and len(recent) >= _CROWD:
        return SHORTEST_SLOT_S
    if overlapping or not tracklets or any(_is_uncertain(own, frame) for own in recent):
        return _UNCERTAIN_SLOT_S
    return _CERTAIN_SLOT_S


def _is_uncertain(tracklet: Tracklet, frame: Frame) -> bool:
    """Whether it is new, has just been lost, is running, or is about to leave the picture."""
    last = tracklet.last
    if last.frame != frame.number or tracklet.age_s < _NEWCOMER_S:
        return True
    velocity = tracklet.velocity()
    soon_at = last.box[[0, 2]].mean() + 2 * _CERTAIN_SLOT_S * velocity[0] * last.scale[0]
    return math.hypot(*velocity) > _RUNS * last.stance.height or not 0 < soon_at < frame.size[0]

"""The backbone corrects the tracker: it mends a broken track, and cuts one that changed person."""

from collections import deque
from collections.abc import Callable, Sequence
from statistics import median
from typing import TypeAlias

import numpy as np

from fedprompt.edge_runtime.video.tracklets import Observation, Tracklet, Tracklets
from fedprompt.protocol.tracks import FIRST_CROPS, EmbeddedCrop

# On the gallery's scale, where 0 is a typical stranger and 1 the same picture.
_MENDS_ABOVE = 0.5
_NEVER_CUTS_ABOVE = 0.4
_CUTS_AT_A_DROP_OF = 0.5  # from what is usual, as an untuned backbone finds no one much alike
_USUAL_AT_FIRST = 0.7
_MARGIN = 0.3  # by which a lost tracklet must fit a crop better than its own does
_SWAP_MARGIN = 0.2  # likewise for a neighbour. It is less, as the gallery undoes a needless cut.

_RECENT_CROPS = 100
_REACH = 1.0  # in heights, between two boxes of one person
_HEIGHTS_A_SECOND = 1.0

Compare: TypeAlias = Callable[[Sequence[EmbeddedCrop], Sequence[EmbeddedCrop]], float]


class Continuity:
    """Gives each embedded crop to the tracklet that it shows, with the boxes that led up to it."""

    def __init__(
        self, tracklets: Tracklets, compare: Compare, strangers_reach: Callable[[], float]
    ) -> None:
        self._tracklets = tracklets
        self._compare = compare
        self._strangers_reach = strangers_reach
        self._recent = deque[float](maxlen=_RECENT_CROPS)  # how like its own tracklet each was

    def add(self, tracklet: Tracklet, crop: EmbeddedCrop, seen: Observation) -> None:
        owner = self._mend(tracklet, crop) or self._check(tracklet, crop) or tracklet
        owner.add_crop(crop, seen)

    def _mend(self, newcomer: Tracklet, crop: EmbeddedCrop) -> Tracklet | None:
        """Find the lost tracklet that a new one proves to be."""
        if newcomer.key is not None or newcomer.has_ended:
            return None
        first = newcomer.history[0]
        lost = self._most_alike([*newcomer.crops, crop], first, _MENDS_ABOVE)
        return self._tracklets.hand_over(newcomer, lost, first) if lost else None

    def _check(self, tracklet: Tracklet, crop: EmbeddedCrop) -> Tracklet | None:
        """Find the lost or new tracklet that this one has slipped to since its last crop."""
        if not tracklet.crops:
            return None
        own = self._compare(tracklet.crops, [crop])
        usual = median(self._recent or [_USUAL_AT_FIRST])
        self._recent.append(own)
        if not tracklet.doubted and len(tracklet.crops) < FIRST_CROPS:
            return None  # its first crops may be slivers of someone who was coming in
        start = tracklet.doubted or _most_covered_since_its_crop(tracklet)
        lost = self._most_alike([crop], start, max(own + _MARGIN, _MENDS_ABOVE))
        is_unlike = own < min(usual - _CUTS_AT_A_DROP_OF, _NEVER_CUTS_ABOVE)
        if lost or is_unlike or self._has_swapped(tracklet, crop, own):
            return self._tracklets.hand_over(tracklet, lost, start)
        return None

    def _has_swapped(self, tracklet: Tracklet, crop: EmbeddedCrop, own: float) -> bool:
        """Whether it now shows a neighbour who is in doubt too, as after they have crossed."""
        least = max(own + _SWAP_MARGIN, _MENDS_ABOVE, self._strangers_reach())
        return bool(tracklet.doubted) and any(
            self._compare(other.crops, [crop]) >= least
            for other in self._tracklets.open
            if other.doubted and other.crops and _is_within_reach(other.doubted, tracklet.last)
        )

    def _most_alike(
        self, crops: list[EmbeddedCrop], start: Observation, least: float
    ) -> Tracklet | None:
        similarities = {
            lost: self._compare(lost.crops, crops)
            for lost in self._tracklets.open
            if lost.crops and _is_within_reach(lost.last, start)
        }
        best = max(similarities, key=similarities.__getitem__, default=None)
        return best if best and similarities[best] >= max(least, self._strangers_reach()) else None


def _is_within_reach(earlier: Observation, later: Observation) -> bool:
    height = max(seen.place[3] - seen.place[1] for seen in (earlier, later))
    shift = (later.place - earlier.place).reshape(2, 2).mean(0)
    reach = _REACH + _HEIGHTS_A_SECOND * (later.seconds - earlier.seconds)
    return earlier.frame < later.frame and bool(np.hypot(*shift) <= reach * height)


def _most_covered_since_its_crop(tracklet: Tracklet) -> Observation:
    cropped_at = tracklet.cropped.frame if tracklet.cropped else 0
    since = [seen for seen in reversed(tracklet.history) if seen.frame > cropped_at]
    return max(since, key=lambda seen: seen.covered, default=tracklet.last)

"""The ways between cameras that people were seen to take, and how long they took."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedprompt.identity.database import Database

LONGEST_WALK_S = 600.0  # a longer gap is another visit

_LEAST_WALKS = 3
_NEWEST = 20_000  # sightings


@dataclass(frozen=True)
class Link:
    """From leaving one camera to entering another. Below 0 seconds, their views overlap."""

    source: str
    """The camera that is left. Another device's is DEVICE/CAMERA."""
    target: str
    """The camera that is entered."""
    walks: int
    """How many were seen."""
    seconds: float
    """The median walk."""
    quick_s: float
    """A tenth of the walks took less."""
    slow_s: float
    """A tenth took more."""


def links_of(database: Database) -> list[Link]:
    """The busiest first."""
    tracks = database.where("+camera IS NOT NULL ORDER BY stored_at DESC LIMIT ?", _NEWEST)
    tracks.sort(key=lambda track: (track.person.number, track.start))
    gaps = defaultdict(list)
    for earlier, later in pairwise(tracks):
        gap_s = later.start - earlier.end
        has_moved = earlier.person == later.person and earlier.view != later.view
        if has_moved and gap_s <= LONGEST_WALK_S:
            gaps[str(earlier.view), str(later.view)].append(gap_s)
    links = [
        Link(source, target, len(own), *np.percentile(own, [50, 10, 90]).tolist())
        for (source, target), own in sorted(gaps.items())
        if len(own) >= _LEAST_WALKS
    ]
    return sorted(links, key=lambda link: -link.walks)

"""Sightings, as linking sees them. A sighting is one track, or one enrolment."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedprompt.protocol.tracks import FIRST_CROPS, Person, Revision

NOBODY = Person(0, "", None)

# One camera sees two people at once, or else a tracker's double box or switch. So two groups of
# tracks may still be one person if that was for this share of the shorter group's time at most.
FORGIVEN = 0.2
MOST_OF_A_TRACK = 0.5  # the share of its own time that one track may be beside its person's others

_INSTANT_S = 0.1  # that two tracks were together, if their times only touch


@dataclass(frozen=True)
class SightingRecord:
    """A sighting, without its crops and vectors."""

    key: int
    person: Person
    device: str | None  # None for this one
    camera: str | None  # None for an enrolment
    stored_at: float  # by the retention clock, and not its start, as a recording may be old
    start: float  # of its first frame, in seconds since 1970
    end: float  # of its last frame
    recording: int | None = None  # times in two runs over files may overlap by chance
    is_confirmed: bool = False  # a user has said whose it is
    moves: int = 0  # how often it has left a person
    crops_seen: int = FIRST_CROPS  # behind its vector; it keeps only a few of them

    @property
    def view(self) -> str | None:
        return self.camera if self.device is None else f"{self.device}/{self.camera}"

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def revised(self, person: Person, previous: Person) -> Revision:
        return Revision(
            key=self.key, camera=self.camera, end=self.end, person=person, previous=previous
        )

    def seconds_with(self, other: "SightingRecord") -> float:
        """Say for how long one camera saw both at once."""
        shared_s = min(self.end, other.end) - max(self.start, other.start)
        is_one_camera = (self.view, self.recording) == (other.view, other.recording)
        return shared_s + _INSTANT_S if shared_s >= 0 and self.camera and is_one_camera else 0.0


def new_fleet_id() -> str:
    return secrets.token_hex(8)


def spans_of(tracks: Sequence[SightingRecord]) -> tuple[np.ndarray, np.ndarray]:
    """Give their starts and their ends."""
    return np.array([track.start for track in tracks]), np.array([track.end for track in tracks])


def pairs_at_once(tracks: Sequence[SightingRecord]) -> list[tuple[int, int, float]]:
    """Give the rows of each two that one camera saw at the same time, and for how long."""
    pairs = []
    in_view: list[int] = []
    for row in sorted(range(len(tracks)), key=lambda row: tracks[row].start):
        in_view = [other for other in in_view if tracks[other].end >= tracks[row].start]
        for other in in_view:
            if seconds := tracks[row].seconds_with(tracks[other]):
                pairs.append((row, other, seconds))
        in_view.append(row)
    return pairs

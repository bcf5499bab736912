"""Sightings, as linking sees them. A sighting is one track, or one enrolment."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from fedprompt.protocol.tracks import Person, Revision

NOBODY = Person(0, "", None)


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

    @property
    def view(self) -> str | None:
        return self.camera if self.device is None else f"{self.device}/{self.camera}"

    def revised(self, person: Person, previous: Person) -> Revision:
        return Revision(
            key=self.key, camera=self.camera, end=self.end, person=person, previous=previous
        )

    def was_with(self, other: "SightingRecord") -> bool:
        """Whether one camera saw both at once, which makes them two people."""
        return (
            self.start <= other.end
            and other.start <= self.end
            and self.camera is not None
            and (self.view, self.recording) == (other.view, other.recording)
        )


def new_fleet_id() -> str:
    return secrets.token_hex(8)


def pairs_at_once(sightings: Iterable[SightingRecord]) -> list[tuple[int, int]]:
    """Give the keys of each two that one camera saw at the same time."""
    pairs = []
    in_view: list[SightingRecord] = []
    for seen in sorted(sightings, key=lambda seen: seen.start):
        in_view = [other for other in in_view if other.end >= seen.start]
        pairs += [(seen.key, other.key) for other in in_view if seen.was_with(other)]
        in_view.append(seen)
    return pairs

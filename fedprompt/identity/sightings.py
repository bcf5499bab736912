"""People, and their sightings. A sighting is one track, or one enrolment."""

import secrets
from dataclasses import dataclass

from fedprompt.protocol.tracks import Person

NOBODY = Person(0, "", None)


@dataclass(frozen=True)
class Stored:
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

    def was_with(self, other: "Stored") -> bool:
        """Whether one camera saw both at once, which makes them two people."""
        return (
            self.start <= other.end
            and other.start <= self.end
            and self.camera is not None
            and (self.view, self.recording) == (other.view, other.recording)
        )


@dataclass(frozen=True)
class Revision:
    """A sighting of this device's has another person, or another fleet id, than it had."""

    sighting: Stored
    previous: Person


def new_key() -> int:
    """Random, so that it is unique among devices too."""
    return secrets.randbits(62)


def new_fleet_id() -> str:
    return secrets.token_hex(8)

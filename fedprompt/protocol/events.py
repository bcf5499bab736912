"""Everything that a camera can report."""

import uuid
from dataclasses import dataclass, field
from functools import cached_property
from time import monotonic
from typing import Protocol

import numpy as np

from fedprompt.protocol.tracks import Alert, Person


class Picture(Protocol):
    """A frame as sinks see it. Its pixels are converted only if one asks for them."""

    @property
    def number(self) -> int: ...

    @property
    def seconds(self) -> float: ...

    @property
    def pixels(self) -> np.ndarray: ...

    @property
    def size(self) -> tuple[int, int]: ...

    def resized(self, width: int, height: int) -> np.ndarray: ...


@dataclass(frozen=True, kw_only=True)
class Track:
    """One tracklet, as it was when last seen."""

    number: int  # on its camera, in this run
    key: int | None = None  # of its sighting
    frame: int
    seconds: float  # since the source began
    since: float  # when it was first seen, likewise
    box: tuple[float, ...]  # left, top, right, bottom
    person: Person | None = None
    similarity: float | None = None  # None for someone new
    probability: float | None = None  # that it shows whom the person's name was given to
    possibly: str | None = None  # that name, which `person` lacks while it is in doubt
    is_scrap: bool = False  # too little of a track to be a visitor by itself


@dataclass(frozen=True, kw_only=True)
class Event:
    """Something that happened on one camera."""

    camera: str
    time: float  # of its frame, in seconds since 1970

    @cached_property
    def id(self) -> str:
        """The same at every destination, and each time that it is sent."""
        return str(uuid.uuid4())


@dataclass(frozen=True, kw_only=True)
class Connected(Event):
    """A stream gave its first frame, or its first after a break."""

    frame: int


@dataclass(frozen=True, kw_only=True)
class Disconnected(Event):
    """A stream stopped giving video."""


@dataclass(frozen=True, kw_only=True)
class Identified(Event):
    """A track was given a person."""

    track: Track


@dataclass(frozen=True, kw_only=True)
class Corrected(Event):
    """Boxes that were already reported have proved to be another track's."""

    frame: int  # the first of them
    number: int  # that they were reported under
    track: Track


@dataclass(frozen=True, kw_only=True)
class Revised(Event):
    """A track, in view or long gone, has another person than it was given, or another name."""

    key: int | None = None  # of its sighting
    track: Track | None  # None for one of an earlier run
    person: Person
    previous: Person | None  # None if it ended before its site gave it one
    probability: float | None = None  # these two are as in `Track`
    possibly: str | None = None


@dataclass(frozen=True, kw_only=True)
class Alerted(Event):
    """Someone who is enrolled was seen. It comes once a visit."""

    key: int | None = None  # of its sighting
    track: Track | None  # None for one of an earlier run
    person: Person
    probability: float
    possibly: str | None = None

    @classmethod
    def of(cls, alert: Alert, track: Track | None) -> "Alerted":
        """It has the time at which its person was seen."""
        return cls(
            camera=alert.camera,
            time=alert.end,
            key=alert.key,
            track=track,
            person=alert.person,
            probability=alert.probability,
            possibly=alert.possibly,
        )


@dataclass(frozen=True, kw_only=True)
class Forgotten(Event):
    """A person was erased, so receivers should erase what they hold of them. It has no camera."""

    camera: str = ""
    person: int
    fleet_id: str
    former_people: tuple[int, ...]  # those who had been merged into them
    former_fleet_ids: tuple[str, ...]

    @cached_property
    def id(self) -> str:
        """The same after a restart, and from each device of a site."""
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"forgotten {self.fleet_id}"))


@dataclass(frozen=True, kw_only=True)
class Left(Event):
    """A track ended, with or without a person."""

    track: Track


@dataclass(frozen=True, kw_only=True)
class Entered(Event):
    """A track came into a zone, or began in it."""

    track: Track
    zone: str


@dataclass(frozen=True, kw_only=True)
class Exited(Event):
    """A track went out of a zone, or ended in it."""

    track: Track
    zone: str
    dwell_s: float


@dataclass(frozen=True, kw_only=True)
class Crossed(Event):
    """A track crossed a counting line."""

    track: Track
    line: str
    direction: str  # "in" or "out"


@dataclass(frozen=True, kw_only=True)
class FrameTracked(Event):
    """A frame, with everyone who is in it."""

    picture: Picture
    tracks: tuple[Track, ...]
    is_detected: bool = True  # or else its boxes have only moved on from earlier ones
    # A recording's `time` does not say how fresh this is.
    tracked_at: float = field(default_factory=monotonic, compare=False)

"""The seam between cameras and the identity service.

A device sends a `TrackUpdate` when a track needs a person, and more as the track goes on. The
service gives its `Answer`s in the order in which it stored them. None of this needs an engine or a
database, so a recorded stream of updates can be replayed.
"""

import secrets
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from pydantic import PlainSerializer, PlainValidator

FIRST_CROPS = 4  # that a provisional id is given from
WELL_SEEN = 6  # crops, which take about 2 s in clear view
CROPS_PER_SIGHTING = 8
SURE = 0.98  # the probability from which a name, or a search's match, is given
BARE = "bare"  # in place of the prompts' digest, for a bundle as it was exported

PassageKind: TypeAlias = Literal["stay", "in", "out"]
Vectors: TypeAlias = Annotated[
    np.ndarray,
    PlainValidator(lambda values: np.asarray(values, np.float32)),
    PlainSerializer(lambda vectors: vectors.tolist()),
]


@dataclass(frozen=True)
class Person:
    """One person in a gallery."""

    number: int
    """Their id in this gallery, and never used again."""
    fleet_id: str
    """The same on devices that share sightings."""
    name: str | None = field(compare=False)
    """None until they are given one. A person is equal to themselves with or without it."""


class Passage(NamedTuple):
    """A track's stay in a zone, or its crossing of a line."""

    kind: PassageKind
    camera: str
    name: str
    start: float
    end: float


@dataclass(frozen=True, eq=False)
class EmbeddedCrop:
    """One crop as a gallery stores it, with its vector."""

    jpeg: bytes
    vector: np.ndarray
    prompts: str  # the version of those that made the vector


@dataclass(frozen=True, eq=False)
class Embedding:
    """The unit mean of some crops' vectors. Only those from the same prompts can be compared."""

    vector: Vectors
    prompts: str  # their digest
    crops_seen: int = FIRST_CROPS  # how many


@dataclass(frozen=True, kw_only=True)
class TrackUpdate:
    """A track as it stands. One without an embedding only says how long it has lasted."""

    key: int  # chosen by the device; the track is stored as the sighting of this key
    camera: str
    start: float  # of its first frame, in seconds since 1970
    end: float  # of its newest
    recording: int | None = None  # times in two runs over files may overlap by chance
    footage: int | None = None  # names the file that it is from, which may be run again
    embedding: Embedding | None = None
    crops: tuple[bytes, ...] = ()  # a few of the JPEGs behind it, which the service only stores
    is_scrap: bool = False  # too little of a track to be a visitor, unless it is linked to more
    beside: tuple[int, ...] = ()  # keys of tracks that are other people, whatever their times
    excluded: tuple[int, ...] = ()  # numbers of people whom it is not


@dataclass(frozen=True)
class Sighting:
    """One track, with the person that it was given at first."""

    key: int
    """The sighting's own number."""
    person: Person
    """Whom it was given. A revision may change that. Their name is None unless it is sure."""
    similarity: float | None
    """To that person, or None for someone new."""
    is_stored: bool = True
    """False on a full disk."""
    probability: float | None = None
    """That it shows whom the person's name was given to. None if they have no name."""
    possibly: str | None = None
    """Their name, if that probability is under 0.98."""

    def after(self, change: "Revision | Renamed") -> "Sighting":
        """Give it as it stands after a change to it, or to its person's name."""
        person = change.person
        if isinstance(change, Revision):
            return replace(
                self, person=person, probability=change.probability, possibly=change.possibly
            )
        if person.name is None:
            return replace(self, person=person, probability=None, possibly=None)
        if self.possibly:
            return replace(self, possibly=person.name)
        # Whoever first names a person vouches for the tracks that they have.
        return replace(self, person=person, probability=self.probability or 1.0)


@dataclass(frozen=True)
class Unassigned:
    """A track could not be given a person, as on a full disk. It may ask again."""

    key: int


@dataclass(frozen=True)
class Deferred:
    """A track is stored, and will get its person once its site can be reached."""

    key: int


@dataclass(frozen=True)
class Assigned:
    """A site has given a track its first person. The track may be long gone."""

    sighting: Sighting
    camera: str
    end: float

    def as_revision(self) -> "Revision":
        return Revision(
            key=self.sighting.key,
            camera=self.camera,
            end=self.end,
            person=self.sighting.person,
            previous=None,
            probability=self.sighting.probability,
            possibly=self.sighting.possibly,
        )


@dataclass(frozen=True, kw_only=True)
class Revision:
    """A sighting has another person or fleet id than it had, or has earned or lost their name."""

    key: int
    camera: str | None  # None for an enrolment
    end: float
    person: Person  # this and the last two are as in `Sighting`
    previous: Person | None  # None if it ended before its site gave it one
    probability: float | None = None
    possibly: str | None = None


@dataclass(frozen=True, kw_only=True)
class Alert:
    """A track is the first of a visit that is likely to show someone who is enrolled."""

    key: int
    camera: str
    end: float
    person: Person  # these three are as in `Sighting`
    probability: float
    possibly: str | None = None


@dataclass(frozen=True)
class Renamed:
    """A person was given a name, or lost it."""

    person: Person


@dataclass(frozen=True)
class Erasure:
    """Sightings are gone, as they have expired or their people are forgotten."""

    keys: frozenset[int]
    people: frozenset[int] = frozenset()  # the numbers of those who were forgotten
    has_expired: bool = False  # then a track that is still in view may be stored anew


Answer: TypeAlias = (
    Sighting | Unassigned | Deferred | Assigned | Revision | Alert | Renamed | Erasure
)


@dataclass(frozen=True, kw_only=True)
class MatchWith:
    """The bundle and prompts whose vectors the service compares."""

    fingerprint: str  # of the bundle
    prompts: str  # their digest
    content: bytes | None  # their file; None for the bundle as it was exported


@dataclass(frozen=True, eq=False)
class Reembedded:
    """A stored sighting's vector under other prompts."""

    key: int
    vector: np.ndarray | None  # None if none of its crops can be read
    crops: list[bytes]  # that it was made from
    broken: list[bytes]  # those that cannot be read, which are deleted


class SimilarityScale(Protocol):
    """What the service has learnt of how alike vectors are. Using it takes no lock."""

    @property
    def strangers_reach(self) -> float:
        """A similarity that few strangers pass. It is high for a backbone that tells little."""

    def compare(self, first: np.ndarray, second: np.ndarray, camera: str) -> float:
        """Give 0 for typical strangers on one camera, and 1 for the same picture."""


def new_key() -> int:
    """Draw a key for a track. It is random, so that it is unique among devices too."""
    return secrets.randbits(62)

"""What the identity service is asked with, and answers with. Plain data, which may go as JSON."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import PlainSerializer
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from fedprompt.core.errors import FedPromptError
from fedprompt.protocol.tracks import Person

Order = Literal["recent", "name", "sightings", "number"]
Action = Literal[
    "search",
    "enrol",
    "name",
    "unname",
    "staff",
    "unstaff",
    "merge",
    "split",
    "same",
    "different",
    "forget",
    "shapes",
]
Via = Literal["python", "command", "api", "fleet", "config"]

# Text in JSON, as JavaScript and jq round numbers of this size.
Key = Annotated[int, PlainSerializer(lambda key: str(key), return_type=str, when_used="json")]


class NotFoundError(FedPromptError):
    """What was asked for is not in the gallery, or no longer."""


class NoSuchPersonError(NotFoundError):
    """The number was never given out, or its person has expired or been forgotten."""


class ChangedError(FedPromptError):
    """What was to be acted on has changed since the caller read it, so nothing was done."""


class UnknownCameraError(FedPromptError):
    """The name is none of a device's sources, and no sighting has it."""


class OtherPromptsError(FedPromptError):
    """The service matches with other prompts than the caller embedded with, or has none loaded."""


@dataclass(frozen=True)
class Link:
    """From leaving one camera to entering another. Below 0 seconds, their views overlap."""

    source: str
    """The camera that is left. On a site, it is DEVICE/CAMERA."""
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


@dataclass(frozen=True)
class MappedCamera:
    """A place on the map."""

    name: str  # on a site, it is DEVICE/CAMERA
    sightings: int


@dataclass(frozen=True)
class CameraMap:
    """Every camera, linked or not."""

    cameras: list[MappedCamera]
    links: list[Link]


@dataclass(frozen=True)
class ShownSighting:
    """One track, or one enrolment."""

    key: Key
    """The sighting's own number."""
    device: str | None
    """None for this one."""
    camera: str | None
    """None for an enrolment."""
    start: float
    """Its first frame, in seconds since 1970."""
    end: float
    """Its last frame."""
    is_confirmed: bool
    """Whether a user has said whose it is."""
    crops: int
    """How many are stored: 0 for one that is only history."""
    probability: float | None
    """That it shows whom its person's name was given to. None if they have no name."""


@dataclass(frozen=True)
class Stop:
    """A stay in one camera's view, of one or more sightings."""

    camera: str
    """On a site, it is DEVICE/CAMERA."""
    start: float
    """When they came, in seconds since 1970."""
    end: float
    """When they left."""


@dataclass(frozen=True)
class Summary:
    """A person in a line."""

    number: int
    """Their id in this gallery."""
    fleet_id: str
    """The same on devices that share sightings."""
    name: str | None
    """None until they are given one."""
    is_staff: bool
    """Whether they are marked as staff."""
    sighting_count: int
    """How many sightings they have in all."""
    first_seen: float | None
    """By a camera, in seconds since 1970. None for someone who is only enrolled."""
    last_seen: float | None
    """The same, for the last time."""
    cameras: list[str]
    """Those that have seen them."""
    portrait: Key | None
    """The key of their newest sighting that has crops, and whose name is not in doubt."""
    version: str
    """Give it with a correction or an erasure, which is then refused if they have changed since."""


@dataclass(frozen=True)
class Profile(Summary):
    """A person with their sightings, or a page of those."""

    sightings: list[ShownSighting]
    """The newest first."""
    way: list[Stop]
    """The stops of those sightings, the earliest first, without any whose name is in doubt."""
    expires_at: float | None
    """When they and their name are deleted, unless they are seen again. None if enrolled."""


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Whom to list. What is None does not matter."""

    text: str | None = None  # part of a name, or a number
    named: bool | None = None
    staff: bool | None = None
    camera: str | None = None
    since: float | None = None  # in seconds since 1970
    until: float | None = None


class Changes(TypedDict, total=False):
    """What to change of a person. What is left out stays as it is."""

    name: str | None  # None takes it away
    is_staff: bool
    confirm: list[int]  # the keys of sightings that are theirs for certain


@dataclass(frozen=True)
class Page:
    """Some of the people who pass a filter."""

    total: int
    people: list[Summary]


@dataclass(frozen=True)
class Side:
    """One of the two groups of sightings that a doubt compares."""

    person: Person
    sightings: list[ShownSighting]


@dataclass(frozen=True)
class Doubt:
    """Are these two sides one person? Both have the same `person` if they are taken for one now."""

    number: int
    doubt: float  # that the gallery has it wrong: 0.5 is as close as a call gets by itself
    first: Side
    second: Side


@dataclass(frozen=True)
class AuditEntry:
    """One thing that was done to a gallery."""

    number: int  # it only grows
    time: float  # in seconds since 1970
    action: Action
    via: Via
    by: str | None  # the system's user, or the client's address
    person: int | None  # None for a search that found nobody
    other: int | None  # who was merged into them, split from them, or compared with them
    camera: str | None  # whose shapes were changed

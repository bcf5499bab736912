"""What a device and its site tell each other. See docs/internals/formats.md.

The device sends a `Report`, and the site answers with a `Reply`. Both state how things are, and
each acknowledges the other, so any of them may be lost or repeated.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from fedprompt.protocol.events import Forgotten
from fedprompt.protocol.mqtt.health import CameraHealth
from fedprompt.protocol.tracks import CROPS_PER_SIGHTING, PassageKind, Sighting

HEARTBEAT_S = 2.0  # between reports, at most
MAX_TRACKS = 64  # in a report
MAX_ROWS = 2000  # in a parcel
MAX_TOLD = 256  # in a reply
MAX_PASSAGES = 10_000  # of a track: its newest
MAX_CAMERAS = 64  # of a device
MAX_PROBLEMS = 32
MAX_TEXT = 1000  # characters

_Key = Annotated[int, Field(ge=0, lt=2**63)]
_Seconds = Annotated[float, Field(gt=-1e12, lt=1e12)]
_Token = Annotated[str, Field(pattern=r"^[0-9a-z]{1,64}$")]
_Name = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f]*$")]
_Text = Annotated[str, Field(max_length=MAX_TEXT)]
_Vector = Annotated[bytes, Field(max_length=2**16)]  # little-endian float16

UnmatchedPassage: TypeAlias = tuple[PassageKind, _Name, _Name, _Seconds, _Seconds, _Key | None]
TalliedCount: TypeAlias = tuple[_Seconds, bool, _Token, _Text, _Text, int, _Key, _Seconds]
TalliedPresence: TypeAlias = tuple[_Seconds, bool, bool, bool, _Seconds, _Key, _Seconds]
TalliedPeak: TypeAlias = tuple[_Seconds, _Key, _Key]


@dataclass(frozen=True, kw_only=True)
class Brought:
    """Whom a device took a sighting for before it joined."""

    fleet_id: _Token
    name: _Name | None = None
    is_staff: bool = False
    is_confirmed: bool = False
    is_tallied: bool = False
    came_before: bool = False


@dataclass(frozen=True, kw_only=True)
class SentTrack:
    """All of a sighting but its crops."""

    key: _Key
    camera: _Name | None  # None for an enrolment
    start: _Seconds
    end: _Seconds
    is_recorded: bool = False  # then its times are a file's, and not any clock's
    recording: _Key | None = None
    age_s: _Seconds = 0.0  # since it was stored
    crops: Annotated[int, Field(ge=0, le=4 * CROPS_PER_SIGHTING)] = 0
    crops_seen: Annotated[int, Field(ge=1, lt=2**31)] = 1
    is_scrap: bool = False
    vectors: Annotated[dict[_Token, _Vector], Field(max_length=4)] = field(default_factory=dict)
    passages: Annotated[
        list[tuple[PassageKind, _Name, _Seconds, _Seconds]], Field(max_length=MAX_PASSAGES)
    ] = field(default_factory=list)
    is_at_site: bool = False  # if the site then lacks it, it has expired there
    brought: Brought | None = None


@dataclass(frozen=True, kw_only=True)
class Parcel:
    """What belongs to no sighting, and so must be taken exactly once."""

    unmatched: Annotated[list[UnmatchedPassage], Field(max_length=MAX_ROWS)] = field(
        default_factory=list
    )
    counts: Annotated[list[TalliedCount], Field(max_length=MAX_ROWS)] = field(default_factory=list)
    presence: Annotated[list[TalliedPresence], Field(max_length=MAX_ROWS)] = field(
        default_factory=list
    )
    peaks: Annotated[list[TalliedPeak], Field(max_length=MAX_ROWS)] = field(default_factory=list)
    # A file is being run again: its unmatched passages go, and later the tracks not found again.
    rerun: _Key | None = None
    withdrawn: list[_Key] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Batch:
    """The oldest part of a device's spool."""

    through: _Key = 0  # the turn of its last entry
    tracks: Annotated[list[SentTrack], Field(max_length=MAX_TRACKS)] = field(default_factory=list)
    parcels: Annotated[dict[_Key, Parcel], Field(max_length=MAX_TRACKS)] = field(
        default_factory=dict
    )
    waiting: _Key = 0  # entries in all
    has_tallies: bool = False  # from before it joined, which are not all at the site yet

    @property
    def is_all(self) -> bool:
        """Whether nothing is left in the spool beside it."""
        return not self.has_tallies and self.waiting <= len(self.tracks) + len(self.parcels)

    @classmethod
    def unsent(cls) -> "Batch":
        """Make one that says nothing of the spool."""
        return cls(has_tallies=True)


@dataclass(frozen=True, kw_only=True)
class Shapes:
    """A camera's zones and lines."""

    zones: Annotated[list[_Name], Field(max_length=256)]
    lines: Annotated[list[_Name], Field(max_length=256)]
    version: _Token
    ticket: _Token | None = None  # of the site's request that drew them


@dataclass(frozen=True, kw_only=True)
class DeviceStatus:
    """How a device is doing, and its vote on prompts."""

    version: _Text
    engine: _Text
    fingerprint: _Token
    serves: _Token  # the digest of the prompts that have passed its check
    round: _Key = 0  # theirs
    gain: Annotated[float, Field(ge=-1000, le=1000)] | None = None  # theirs, less its margin
    matching: _Token  # the prompts that its new vectors are from
    ready_for: _Token | None = None  # the next, once it has embedded its crops with those
    replayed: tuple[_Seconds, _Seconds] | None = None  # the time that its files have covered so far
    cameras: Annotated[list[CameraHealth], Field(max_length=MAX_CAMERAS)] = field(
        default_factory=list
    )
    shapes: Annotated[dict[_Name, Shapes], Field(max_length=MAX_CAMERAS)] = field(
        default_factory=dict
    )
    problems: Annotated[list[_Text], Field(max_length=MAX_PROBLEMS)] = field(default_factory=list)
    warnings: Annotated[list[_Text], Field(max_length=MAX_PROBLEMS)] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Report:
    """A device's side of one exchange."""

    format_version: Literal[1] = 1
    gallery: _Token  # the id of its file, which tells a new box from the one that it replaces
    instance: _Token  # drawn at each start, which tells two devices with one id apart
    status: DeviceStatus
    site: _Token | None = None  # the id of the site's file that it has sent to so far
    heard_through: _Key = 0  # the last turn of its spool that the site has acknowledged
    batch: Batch = Batch()
    told_through: _Key = 0  # of the last reply
    erased_through: _Key | None = None  # the last erasure that its file has had; None at first
    settles: bool = False  # its recordings have ended, so all pending reviews are wanted now
    is_leaving: bool = False


@dataclass(frozen=True, kw_only=True)
class Told:
    """Whose a sighting is. None says that the site no longer has it."""

    key: _Key
    sighting: Sighting | None
    is_staff: bool = False
    is_confirmed: bool = False


@dataclass(frozen=True, kw_only=True)
class ErasureOrder:
    """Someone whom the site has forgotten, with their sightings on any device."""

    turn: _Key
    notice: Forgotten
    keys: list[_Key]


@dataclass(frozen=True, kw_only=True)
class Reply:
    """The site's side."""

    site: _Token
    time: _Seconds  # by its clock, as it answers
    retention_s: Annotated[float, Field(gt=0, lt=1e12)]
    fingerprint: _Token | None = None  # None until it has picked its prompts
    matching: _Token | None = None
    next: _Token | None = None  # those that it moves to once its devices are ready
    has_taken: bool = False  # the report's batch
    awaits: list[_Name] = field(default_factory=list)  # devices, before it can settle
    has_lost: bool = False  # some of what it had acknowledged, so all is to be sent again
    heard_through: _Key = 0  # these two are as the site now has them
    erased_through: _Key = 0
    told: list[Told] = field(default_factory=list)
    told_through: _Key = 0
    erasures: list[ErasureOrder] = field(default_factory=list)

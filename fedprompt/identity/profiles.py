"""One person as a user sees them: in a line, or with their sightings and their way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import PlainSerializer

from fedprompt.identity.database import Database, NotFoundError
from fedprompt.identity.links import LONGEST_WALK_S
from fedprompt.identity.sightings import Stored
from fedprompt.protocol.tracks import Person

VIEW = "ifnull(device || '/', '') || camera"  # `Stored.view`, in SQL

# Text in JSON, as JavaScript and jq round numbers of this size.
Key = Annotated[int, PlainSerializer(lambda key: str(key), return_type=str, when_used="json")]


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
    """How many are stored: 0 for another device's, and for one that is only history."""


@dataclass(frozen=True)
class Stop:
    """A stay in one camera's view, of one or more sightings."""

    camera: str
    """Another device's is DEVICE/CAMERA."""
    start: float
    """When they came, in seconds since 1970."""
    end: float
    """When they left."""


@dataclass(frozen=True)
class Summary:
    """A person in a line."""

    number: int
    """Theirs in this gallery."""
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
    """The key of their newest sighting that has crops."""


@dataclass(frozen=True)
class Profile(Summary):
    """A person with their sightings, or a page of those."""

    sightings: list[ShownSighting]
    """The newest first."""
    way: list[Stop]
    """The stops of those sightings, the earliest first."""


def summary_of(database: Database, person: Person) -> Summary:
    views = database.run(
        f"SELECT {VIEW} AS view, count(*), min(start_at), max(end_at) FROM sightings "
        "WHERE person = ? GROUP BY view ORDER BY 3",
        person.number,
    )
    tracks = [row for row in views if row[0] is not None]
    portrait = database.one(
        "SELECT key FROM sightings WHERE person = ? AND is_kept = 1 "
        "AND EXISTS (SELECT 1 FROM crops WHERE sighting = key) ORDER BY start_at DESC LIMIT 1",
        person.number,
    )
    return Summary(
        number=person.number,
        fleet_id=person.fleet_id,
        name=person.name,
        is_staff=bool(database.one("SELECT is_staff FROM people WHERE number = ?", person.number)),
        sighting_count=sum(row[1] for row in views),
        first_seen=min((row[2] for row in tracks), default=None),
        last_seen=max((row[3] for row in tracks), default=None),
        cameras=[row[0] for row in tracks],
        portrait=portrait,
    )


def profile_of(database: Database, number: int, *, limit: int = -1, offset: int = 0) -> Profile:
    with database.lock:
        person = database.numbered(number)
        query = "person = ? ORDER BY start_at DESC, key LIMIT ? OFFSET ?"
        sightings = database.where(query, person.number, limit, offset)
        return Profile(
            **vars(summary_of(database, person)),
            sightings=shown(database, sightings),
            way=_way_of(sightings[::-1]),
        )


def shown(database: Database, sightings: Sequence[Stored]) -> list[ShownSighting]:
    return [
        ShownSighting(
            key=seen.key,
            device=seen.device,
            camera=seen.camera,
            start=seen.start,
            end=seen.end,
            is_confirmed=bool(seen.is_confirmed),
            crops=database.crop_count(seen.key),
        )
        for seen in sightings
    ]


def crop_of(database: Database, key: int, position: int) -> bytes:
    """A JPEG."""
    if position < len(jpegs := database.crops(key)):
        return jpegs[position]
    raise NotFoundError(f"The gallery has no crop {position} of sighting {key}.")


def _way_of(in_order: Sequence[Stored]) -> list[Stop]:
    way: list[Stop] = []
    for seen in in_order:
        if seen.view is None:
            continue
        if way and way[-1].camera == seen.view and seen.start - way[-1].end <= LONGEST_WALK_S:
            way[-1] = Stop(seen.view, way[-1].start, max(seen.end, way[-1].end))
        else:
            way.append(Stop(seen.view, seen.start, seen.end))
    return way

"""What a user is shown: one person with their way, and the map that walks draw of the cameras."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fedprompt.analytics.counts import SAME_STAY_S
from fedprompt.analytics.visits import LONGEST_WALK_S
from fedprompt.core.vectors import unit
from fedprompt.identity.linking.index import EmbeddingIndex
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.results import (
    CameraMap,
    Link,
    MappedCamera,
    Profile,
    ShownSighting,
    Stop,
    Summary,
    UnknownCameraError,
)
from fedprompt.identity.store import namings
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.directory import expiry_of, has_camera, sightings_by_view, summary_of
from fedprompt.protocol.tracks import SURE

_LEAST_WALKS = 3
_NEWEST = 20_000  # sightings that links are measured on
_NAMED_IN_A_MESSAGE = 12
_COMPARED = 256  # other sightings, for lookalikes


def profile_of(database: Database, number: int, *, limit: int = -1, offset: int = 0) -> Profile:
    with database.lock:
        person = database.numbered(number)
        sightings = database.sightings_of(person, limit=limit, offset=offset)
        described = shown(database, sightings)
        sure = [seen for seen, own in zip(sightings, described, strict=True) if _is_sure(own)]
        return Profile(
            **vars(summary_of(database, person)),
            sightings=described,
            way=_way_of(sure[::-1]),
            expires_at=expiry_of(database, person),
        )


def lookalikes(database: Database, index: EmbeddingIndex, number: int, limit: int) -> list[Summary]:
    """List the other people whose sightings are nearest to theirs, to offer for a merge."""
    person = database.numbered(number)
    theirs = [seen.key for seen in database.kept_of(person)]
    vectors = [
        index.standardise(vector, seen.view)
        for seen, vector in database.vectors(theirs, index.version)
    ]
    if not vectors:
        return []
    nearest = index.table.nearest(unit(np.mean(vectors, axis=0)), len(theirs) + _COMPARED)
    stored = database.kept(nearest)
    people = dict.fromkeys(stored[key].person for key in nearest if key in stored)
    others = [other for other in people if other != person]
    return [summary_of(database, other) for other in others[:limit]]


def shown(database: Database, sightings: Sequence[SightingRecord]) -> list[ShownSighting]:
    probabilities = namings.probabilities(database, sightings)
    return [
        ShownSighting(
            key=seen.key,
            device=seen.device,
            camera=seen.camera,
            start=seen.start,
            end=seen.end,
            is_confirmed=bool(seen.is_confirmed),
            crops=database.crop_count(seen.key),
            probability=probabilities.get(seen.key),
        )
        for seen in sightings
    ]


def links_of(database: Database) -> list[Link]:
    """List the ways that people take between cameras, the busiest first."""
    tracks = database.newest_tracks(_NEWEST, with_history=True)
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


def map_of(database: Database) -> CameraMap:
    cameras = [MappedCamera(*own) for own in sorted(sightings_by_view(database).items())]
    return CameraMap(cameras, links_of(database))


def checked_camera(database: Database, typed: str | None) -> str | None:
    """Check a camera's name as a user typed it. A gallery that knows none takes any."""
    name = unicodedata.normalize("NFC", typed or "").strip()
    if not name or (name.isprintable() and has_camera(database, name)):
        return name or None
    known = sightings_by_view(database)
    if known and name not in known:
        names = ", ".join(map(repr, sorted(known)[:_NAMED_IN_A_MESSAGE]))
        raise UnknownCameraError(
            f"The gallery knows no camera {name[:80]!r}. Leave it out, or give one such as {names}."
        )
    return name


def _is_sure(seen: ShownSighting) -> bool:
    return seen.probability is None or seen.probability >= SURE


def _way_of(in_order: Sequence[SightingRecord]) -> list[Stop]:
    """Join sightings into stays, as reports do: over short breaks on one camera only."""
    way: list[Stop] = []
    latest: dict[str, int] = {}  # each camera's last stop, by its position
    for seen in in_order:
        if seen.view is None:
            continue
        last = way[latest[seen.view]] if seen.view in latest else None
        if last and seen.start - last.end <= SAME_STAY_S:
            way[latest[seen.view]] = Stop(seen.view, last.start, max(seen.end, last.end))
        else:
            latest[seen.view] = len(way)
            way.append(Stop(seen.view, seen.start, seen.end))
    return way

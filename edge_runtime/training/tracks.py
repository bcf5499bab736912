"""A gallery's newest tracks as a device's data: most to tune on, and some to check prompts with."""

import logging
from functools import partial

from PIL import Image

from fedprompt.core.errors import BrokenImageError, TooFewImagesError
from fedprompt.core.prompts import Prompts
from fedprompt.core.seeding import stable_hash
from fedprompt.data.tracks import MAX_TRACKS, Track, TrackCrop, people_in
from fedprompt.edge_runtime.federation.validation import Validator, validator_of_tracks
from fedprompt.edge_runtime.gallery.crops import from_jpeg
from fedprompt.edge_runtime.gallery.gallery import Gallery
from fedprompt.identity.sightings import Person
from fedprompt.identity.together import pairs_among

log = logging.getLogger(__name__)

MIN_PEOPLE = 16  # to tune on

_HELD_OUT_ONE_IN = 5


class Tracks:
    """Reads a gallery's tracks for the tuning job and the validator."""

    def __init__(self, gallery: Gallery) -> None:
        self._database = gallery._database
        self._reindexer = gallery._reindexer
        self._counted: tuple[list[int], int] = [], 0
        self._said = ""

    def shortage(self) -> str | None:
        """Why it cannot tune yet."""
        keys = self._database.newest(None, MAX_TRACKS)
        if keys != self._counted[0]:
            people = {seen.person for seen in self._database.sightings(keys).values()}
            self._counted = keys, sum(not _is_held_out(person) for person in people)
        if (count := self._counted[1]) >= MIN_PEOPLE:
            return None
        reason = f"It has {count} of the {MIN_PEOPLE} people that it needs to tune."
        if reason != self._said:
            log.info("This device joins no round yet. %s", reason)
            self._said = reason
        return reason

    def to_tune_on(self, start: Prompts) -> list[TrackCrop]:
        tracks = [track for person, track in self._tracks() if not _is_held_out(person)]
        crops = people_in(tracks, start.header.round)
        if len({crop.label for crop in crops}) < 2:
            raise TooFewImagesError("Its tracks show fewer than 2 people.")
        return crops

    def validator(self) -> Validator | None:
        """At a small site, it makes do with people who are tuned on."""
        tracks = dict(self._tracks())
        held_out = [track for person, track in tracks.items() if _is_held_out(person)]
        if not (
            validator := validator_of_tracks(held_out) or validator_of_tracks(list(tracks.values()))
        ):
            log.info("Too few people have passed to check new prompts, so they will be served")
        return validator

    def _tracks(self) -> list[tuple[Person, Track]]:
        database = self._database
        with database.lock:
            keys, version = database.newest(None, MAX_TRACKS), self._reindexer.fullest_version
            rows = list(database.vectors(keys, version))
        beside: dict[int, set[int]] = {}
        for key, other in pairs_among(database, [seen for seen, _ in rows]):
            beside.setdefault(key, set()).add(other)
        return [
            (
                seen.person,
                Track(
                    key=seen.key,
                    camera=seen.camera or "",
                    beside=frozenset(beside.get(seen.key, ())),
                    crops=[partial(self._load, seen.key, position) for position in range(count)],
                    vector=vector,
                ),
            )
            for seen, vector in rows
            if (count := database.crop_count(seen.key))  # it may have been deleted since
        ]

    def _load(self, key: int, position: int) -> Image.Image:
        if position < len(jpegs := self._database.crops(key)):
            return from_jpeg(jpegs[position])
        raise BrokenImageError("A track has left the gallery")


def _is_held_out(person: Person) -> bool:
    return stable_hash("held out", person.fleet_id) % _HELD_OUT_ONE_IN == 0

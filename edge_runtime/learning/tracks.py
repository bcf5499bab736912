"""A gallery's settled people as a device's data: most to tune on, some to check prompts with."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from fedprompt.core.errors import BrokenImageError, StorageError, TooFewImagesError
from fedprompt.core.progress import Cancelled, never
from fedprompt.core.seeding import stable_hash
from fedprompt.core.standardising import standardised_by_camera
from fedprompt.data.tracks import MAX_TRACKS, SettledPerson, Track, TrackCrop, crops_to_tune_on
from fedprompt.edge_runtime.crops.embedding import from_jpeg, version_of
from fedprompt.edge_runtime.federation.validation import Validator
from fedprompt.edge_runtime.gallery import Gallery
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.learning.track_validation import (
    crops_of,
    embed_views,
    validator_of_people,
)
from fedprompt.formats.prompts import Prompts
from fedprompt.identity.service import LabelledPerson
from fedprompt.protocol.tracks import Person

log = logging.getLogger(__name__)

MIN_PEOPLE = 16  # to tune on

_HELD_OUT_ONE_IN = 5
_TRACKS_A_ROUND = 3000  # at most, as each is embedded anew for its labels
_LEAST_NEW = 16  # tracks, for each round of a run without end
_REST_PER_READ = 50  # the list of tracks is asked for every second, and may be long
_USED_UNTIL = "tuned_on_tracks_until"  # a setting: the last `stored_at` that paid for a round
_UNWEIGHED = 0.8  # the certainty of a track that still waits to be embedded with new prompts


class Tracks:
    """Reads a gallery's people for the tuning job and the validator."""

    def __init__(self, gallery: Gallery, rounds_per_track: int = 1) -> None:
        self._rounds_per_track = rounds_per_track
        self._listed: list[tuple[Person, float]] = []
        self._listed_until = -math.inf
        self._service = gallery.service
        self._crops = gallery.crop_embedder
        self._used_until = float(self._service.setting(_USED_UNTIL) or "-inf")
        self._said = ""

    def seen_at(self) -> float:
        """When a camera last had someone in view, on the monotonic clock."""
        return self._crops.embedded_at

    def shortage(self) -> str | None:
        """Why it cannot tune yet."""
        people = {person for person, _ in self._newest()}
        if (count := sum(not _is_held_out(person) for person in people)) >= MIN_PEOPLE:
            return None
        reason = f"It has {count} of the {MIN_PEOPLE} people that it needs to tune."
        if reason != self._said:
            log.info("This device joins no round yet. %s", reason)
            self._said = reason
        return reason

    def has_new(self) -> bool:
        """Whether enough tracks have come to pay for another round."""
        unused, price = self._unused()
        if len(unused) < price and self._said != "idle":
            log.info("Tuning rests until %d more tracks have come", price - len(unused))
        self._said = "idle" if len(unused) < price else ""
        return len(unused) >= price

    def to_tune_on(self, start: Prompts, cancelled: Cancelled = never) -> list[TrackCrop]:
        matching = self._crops.matching
        people = [own for person, own in self.people().items() if not _is_held_out(person)]
        people = _of_this_round(people, start.header.round)
        is_embedded = all(t.vector is not None for own in people for t in own if t.crops)
        if version_of(matching) != start.digest or not is_embedded:  # it trails quick rounds
            people = _embedded(people, matching.trying(start), cancelled)
        crops = crops_to_tune_on(people, start.header.round)
        if len({crop.label for crop in crops}) < 2:
            raise TooFewImagesError("Its tracks show fewer than 2 people.")
        self._pay_for_a_round()
        return crops

    def validator(self) -> Validator | None:
        people = self.people()
        held_out = [own for person, own in people.items() if _is_held_out(person)]
        others = [own for person, own in people.items() if not _is_held_out(person)]
        return validator_of_people(held_out, others)

    def people(self) -> dict[Person, SettledPerson]:
        """Give those of the newest tracks, the newest first."""
        labelled = self._crops.in_step(lambda: self._service.labelled_people(MAX_TRACKS))
        return {own.person: self._tracks_of(own) for own in labelled}

    def _tracks_of(self, labelled: LabelledPerson) -> SettledPerson:
        evidence = labelled.evidence
        rows = {seen.key: row for row, seen in enumerate(evidence.tracks)}

        def certainty(key: int, other: int) -> float:
            if key in rows and other in rows:
                return evidence.certainty(rows[key], rows[other])
            return _UNWEIGHED

        here = [
            Track(
                key=seen.key,
                camera=seen.view or "",
                certainty=partial(certainty, seen.key),
                crops=[partial(self._load, seen.key, turn) for turn in range(count)],
                vector=evidence.vectors[rows[seen.key]] if seen.key in rows else None,
                is_corrected=labelled.is_corrected,
            )
            for seen, count in labelled.crop_counts.items()
        ]
        elsewhere = [
            Track(
                key=seen.key,
                camera=seen.view or "",
                certainty=partial(certainty, seen.key),
                proxy=vector,
            )
            for seen, vector in labelled.proxies.items()
        ]
        return here + elsewhere

    def _load(self, key: int, turn: int) -> Image.Image:
        if jpegs := self._service.crops(key):
            return from_jpeg(jpegs[turn % len(jpegs)])  # they may have been replaced since
        raise BrokenImageError("A track has left the gallery")

    def _newest(self) -> list[tuple[Person, float]]:
        """Give each track's person, and when it was stored."""
        if (began := time.monotonic()) >= self._listed_until:
            cpu_before = time.thread_time()
            tracks = self._service.newest_own_tracks(MAX_TRACKS)
            self._listed = [(seen.person, seen.stored_at) for seen in tracks]
            self._listed_until = began + _REST_PER_READ * (time.thread_time() - cpu_before)
        return self._listed

    def _unused(self) -> tuple[list[float], int]:
        """Give the storage times of tracks not yet tuned on, and how many a round requires."""
        times = sorted(stored_at for _, stored_at in self._newest())
        price = max(_LEAST_NEW, round(len(times) / self._rounds_per_track))
        return [at for at in times if at > self._used_until], price

    def _pay_for_a_round(self) -> None:
        unused, price = self._unused()
        self._used_until = max(unused[:price], default=self._used_until)
        with suppress(StorageError):  # then a restart forgets it
            self._service.store_setting(_USED_UNTIL, self._used_until)


def _of_this_round(people: Sequence[SettledPerson], number: int) -> list[SettledPerson]:
    """A large site's rounds take turns through its people, so that neighbours in time stay so."""
    turns = max(math.ceil(sum(map(len, people)) / _TRACKS_A_ROUND), 1)
    size = math.ceil(len(people) / turns)
    return list(people[number % turns * size :][:size])


def _embedded(
    people: Sequence[SettledPerson], embedder: Embedder, cancelled: Cancelled
) -> list[SettledPerson]:
    """With vectors from these prompts, so that the labels gain from what the last round learnt."""
    tracks = [track for person in people for track in person if track.crops]
    views = [crops_of(track) for track in tracks]
    kept, vectors = embed_views(embedder, views, cancelled)
    cameras = np.array([tracks[row].camera for row in kept])
    standardised = standardised_by_camera(vectors, cameras)
    new = {tracks[row]: vector for row, vector in zip(kept, standardised, strict=True)}
    return [[replace(track, vector=new.get(track)) for track in person] for person in people]


def _is_held_out(person: Person) -> bool:
    return stable_hash("held out", person.fleet_id) % _HELD_OUT_ONE_IN == 0

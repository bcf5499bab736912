"""Giving each track a person at once, and revising that as evidence arrives."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedprompt.core.errors import StorageError
from fedprompt.identity.linking.index import EmbeddingIndex
from fedprompt.identity.linking.naming import Naming
from fedprompt.identity.linking.neighbourhood import Neighbours
from fedprompt.identity.linking.review import Review
from fedprompt.identity.matching.appearance import Scale
from fedprompt.identity.matching.fitting import SiteModel, fit
from fedprompt.identity.matching.sightings import MOST_OF_A_TRACK, SightingRecord
from fedprompt.identity.store.cannot_link import people_with, seconds_together
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.regrouping import move
from fedprompt.protocol.tracks import Person, Revision

_TRACKS_LEARNT_FROM = 1500
_MISSED_IF_LATE = 1 / 4  # of those
_REFIT_AFTER = 1 / 8  # likewise
_LEAST_BETWEEN_FITS = 1 / 32  # of a large gallery, whose site has long been learnt
_YOUNG_UP_TO = 4 * _TRACKS_LEARNT_FROM  # sightings
_MAX_SWEEPS = 4  # in a row
_SPREADS_OF_STRANGERS = 3


class Association:
    """Gathers what `matching` weighs, and stores the outcome. Hold the database's lock."""

    def __init__(self, database: Database, index: Callable[[], EmbeddingIndex]) -> None:
        self._database = database
        self._index = index
        self._fitted: tuple[EmbeddingIndex, SiteModel] | None = None
        self._refit_at = 0
        self._sweeps_left = 0
        self._has_regrouped = False  # since the last sweep began

    def model(self, index: EmbeddingIndex) -> SiteModel:
        """Give what has been learnt of the site. It is fitted again as the file changes."""
        if not self._fitted or self._fitted[0] is not index or index.changes >= self._refit_at:
            tracks = [track for track in self._tracks_to_learn_from() if track.key in index.table]
            vectors = index.table.get(track.key for track in tracks)
            people = self._database.count("people")
            self._fitted = index, fit(tracks, vectors, index.standardiser, index.drawn, people)
            pause = max(_REFIT_AFTER * len(tracks), _LEAST_BETWEEN_FITS * len(index))
            self._refit_at = index.changes + 1 + int(pause)
        return self._fitted[1]

    def scale(self) -> Scale:
        index = self._index()
        appearance = self.model(index).appearance
        reach = float(np.tanh(_SPREADS_OF_STRANGERS * appearance.strangers_spread))
        return Scale(index.standardiser, appearance.strangers_cosine, reach)

    def match(
        self, index: EmbeddingIndex, track: SightingRecord, vector: np.ndarray, excluded: set[int]
    ) -> tuple[Person, float] | None:
        """Say who a new track is, with its similarity to their closest sighting. None if new."""
        excluded = excluded | people_with(self._database, track)
        vector = index.standardise(vector, track.view)
        around = self._neighbours(index).around([track], vector[None], excluded)
        evidence = around.evidence
        margins = {one: evidence.margin(around.own, rows) for one, rows in around.rivals.items()}
        best = max(margins, key=margins.__getitem__, default=None)
        if best is None or margins[best] <= 0:
            return None
        cosine = min(float(evidence.cosines[0, around.rivals[best]].max()), 1.0)
        return best, evidence.model.appearance.similarity(cosine)

    def probability(
        self, index: EmbeddingIndex, track: SightingRecord, vector: np.ndarray, person: Person
    ) -> float | None:
        """Say how sure it is that a new track shows its person. None if they have no name."""
        if not person.name:
            return None
        vector = index.standardise(vector, track.view)
        return self._naming(index).probability(person, [track], vector)

    def queue_everyone_if_grown(self, factor: float) -> None:
        """A young gallery decided its first people on little evidence.

        Regrouping them changes what is learnt of the site, so it sweeps until they stay put.
        """
        size = len(self._index())
        reviewed_at = float(self._database.setting("reviewed_at_size") or 0)
        if size > _YOUNG_UP_TO:
            return
        if reviewed_at * factor < size:
            self._sweeps_left = _MAX_SWEEPS
        elif not (
            self._sweeps_left and self._has_regrouped and not self._database.count("pending")
        ):
            return
        with self._database.transaction(may_wait=True):
            self._database.queue_everyone()
            self._database.set("reviewed_at_size", size)
        self._fitted = None
        self._sweeps_left -= 1
        self._has_regrouped = False

    def review(self, limit: int) -> list[Revision]:
        """Review so many of the people who have waited longest."""
        database = self._database
        revisions = []
        number = None
        try:
            with database.transaction(may_wait=True):
                for _ in range(limit):
                    if number := database.next_in_queue():
                        database.unqueue(number)
                        revisions += self._review(database.numbered(number))
            if revisions:  # which are announced
                database.commit()
        except StorageError:
            raise
        except Exception:  # or one person would hold up all others, for good
            database.unqueue(number)
            raise
        self._has_regrouped |= bool(revisions)
        if not (self._has_regrouped or database.count("pending")):
            self._sweeps_left = 0
        return _net(revisions)

    def part_clashes(self, track: SightingRecord) -> list[Revision]:
        """Act on a track that has gone on until it overlaps others of its person's.

        One that is mostly overlapped leaves at once. A review weighs anything less.
        """
        database = self._database
        if not (together := seconds_together(database, [track], track.person.number)):
            return []
        database.queue(track.person)
        revisions = []
        for other in database.sightings(together).values():
            if together[other.key] > MOST_OF_A_TRACK * min(track.seconds, other.seconds):
                leaving = max(track, other, key=lambda seen: (not seen.is_confirmed, seen.start))
                database.confirm_sightings([leaving.key], False)
                database.count_a_move([leaving.key])
                revisions += move(database, [leaving], person := database.get_or_create_person())
                database.queue(person)
                if leaving is track:
                    break
        return revisions

    def _tracks_to_learn_from(self) -> list[SightingRecord]:
        """List those that were stored last, in order of time, unless they came late.

        A device that was cut off sends only its own. Then take all devices' of about that time.
        """
        database = self._database
        if tracks := database.newest_tracks(_TRACKS_LEARNT_FROM):
            at = tracks[0].start
            around = database.kept(database.keys_around(at, at, _TRACKS_LEARNT_FROM)).values()
            timed = [track for track in around if track.camera]
            nearest = sorted(timed, key=lambda track: abs(track.start - at))[:_TRACKS_LEARNT_FROM]
            if len(set(nearest) - set(tracks)) > _MISSED_IF_LATE * len(tracks):
                tracks = nearest
        return sorted(tracks, key=lambda track: track.start)

    def _neighbours(self, index: EmbeddingIndex) -> Neighbours:
        return Neighbours(self._database, index, self.model(index))

    def _naming(self, index: EmbeddingIndex) -> Naming:
        return Naming(self._database, index, self.model(index))

    def _review(self, person: Person) -> list[Revision]:
        """Group their tracks afresh, and then weigh the names of all who took part."""
        database, index = self._database, self._index()
        neighbours = self._neighbours(index)
        if not (tracks := neighbours.tracks_of(person)):
            return []
        vectors = index.table.get(track.key for track in tracks)
        around = neighbours.around(tracks, vectors, {person.number})
        naming = self._naming(index)
        revisions = Review(database, person, around, naming).carry_out()
        for one in dict.fromkeys([person, *(own.person for own in revisions)]):
            if one.name:
                revisions += naming.review(one)
        return revisions


def _net(revisions: list[Revision]) -> list[Revision]:
    """Give one revision for a track that changed several times, and none if it only came back."""
    before = {own.key: own.previous for own in reversed(revisions)}
    newest = {own.key: replace(own, previous=before[own.key]) for own in revisions}
    return [own for own in newest.values() if own.person != own.previous or own.probability]

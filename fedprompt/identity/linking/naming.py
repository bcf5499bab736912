"""Which of a named person's tracks have earned the name.

A link needs far less than a name does, so that ids hold together. A track that is linked to a named
person therefore gets their number, and their name only if it is sure to show whom the name was
given to. What a user vouched for is sure. A track becomes sure by its lead over strangers in
likeness to the sure ones, and by its time, and then counts among them. The others never do, so a
lookalike who was linked by mistake cannot vouch for themselves.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np

from fedprompt.analytics.visits import LONGEST_WALK_S
from fedprompt.core.vectors import logistic, unit
from fedprompt.identity.linking.alerts import LIKELY
from fedprompt.identity.linking.cohorts import cohort_of
from fedprompt.identity.linking.index import EmbeddingIndex
from fedprompt.identity.linking.neighbourhood import Neighbours
from fedprompt.identity.matching.appearance import weight_of
from fedprompt.identity.matching.cohort import Cohort
from fedprompt.identity.matching.fitting import SiteModel
from fedprompt.identity.matching.sightings import NOBODY, SightingRecord
from fedprompt.identity.store import namings
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import FIRST_CROPS, SURE, WELL_SEEN, Person, Revision

_UNSEEN = 20  # strangers, who will pass even where nobody has yet
# A street's first minute looks close too. So closeness counts only for a track that has stayed in
# view, by its crops: not at all up to the first number, and fully from the second.
_STAYS = (FIRST_CROPS, 2 * WELL_SEEN)
_CLOSENESS_FOR_A_PICTURE = 0.5  # the share that counts, as its person may not be there at all
_LEAST = 0.001  # a probability; they are rounded down to this

Weighed = dict[SightingRecord, float]  # probabilities


class Naming:
    """Weighs tracks under one model. Hold the database's lock."""

    def __init__(self, database: Database, index: EmbeddingIndex, model: SiteModel) -> None:
        self._database = database
        self._index = index
        self._model = model
        self._tracks_of = Neighbours(database, index, model).tracks_of

    def probability(
        self, person: Person, tracks: Sequence[SightingRecord], vector: np.ndarray
    ) -> float:
        """Give that of some tracks showing a named person, from the standardised sum of theirs."""
        theirs = self._tracks_of(person)
        stored = namings.probabilities(self._database, theirs)
        if not (sure := {seen: stored[seen.key] for seen in theirs if stored[seen.key] >= SURE}):
            return _LEAST
        cohort = self._cohort(sure, tracks, vector)
        return max(self._weigh(cohort, sure, tracks, np.tile(vector, (len(tracks), 1))).values())

    def review(self, person: Person) -> list[Revision]:
        """Weigh their tracks afresh, in a transaction.

        Return those that gain or lose the name, and those that have become worth an alert.
        """
        theirs = self._tracks_of(person)
        stored = namings.stored(self._database, person)
        before = {seen: stored.get(seen.key, float(seen.is_confirmed)) for seen in theirs}
        now = self._grown(_settled(before), theirs)
        changed = {seen.key: own for seen, own in now.items() if own != stored.get(seen.key)}
        namings.store(self._database, person, changed)
        is_enrolled = any(seen.camera is None for seen in theirs)
        return [
            namings.with_probability(seen.revised(person, person), own)
            for seen, own in now.items()
            if (own >= SURE) != (before[seen] >= SURE)
            or (is_enrolled and before[seen] < LIKELY <= own)
        ]

    def _grown(self, sure: Weighed, theirs: list[SightingRecord]) -> Weighed:
        """Weigh the rest against the sure ones, and again for as long as that adds to them."""
        if not (sure and (rest := [seen for seen in theirs if seen not in sure])):
            return sure
        cohort = self._cohort(sure, rest, sum_of(self._index, rest))
        while rest:
            vectors = self._index.table.get(seen.key for seen in rest)
            weighed = self._weigh(cohort, sure, rest, vectors)
            if not (earned := {seen: own for seen, own in weighed.items() if own >= SURE}):
                return sure | weighed
            sure = sure | earned
            rest = [seen for seen in rest if seen not in earned]
        return sure

    def _cohort(
        self, sure: Weighed, tracks: Sequence[SightingRecord], vector: np.ndarray
    ) -> Cohort:
        people = {seen.person.number for seen in (*sure, *tracks) if seen.person != NOBODY}
        around = np.stack([sum_of(self._index, sure), vector])
        return cohort_of(self._database, self._index, people, around)

    def _weigh(
        self, cohort: Cohort, sure: Weighed, tracks: Sequence[SightingRecord], vectors: np.ndarray
    ) -> Weighed:
        """Take the better of two ways: by what a user vouched for alone, or by all that is sure.

        The second is never surer than the best track that it goes by.
        """
        vouched = [seen for seen in sure if seen.is_confirmed]
        trust = max((own for seen, own in sure.items() if not seen.is_confirmed), default=0)
        crops = [seen.crops_seen for seen in tracks]
        closeness = self._model.closeness * np.interp(crops, _STAYS, (0, 1))
        chances = np.zeros(len(tracks))
        for known, share in ((vouched, 1.0), (list(sure), trust)):
            if known and share:
                leads = cohort.leads(vectors, references_of(self._index, known), _UNSEEN)
                counted = 1 if any(seen.camera for seen in known) else _CLOSENESS_FOR_A_PICTURE
                log_odds = leads.of_a_track(self._timing(tracks, known), counted * closeness)
                chances = np.maximum(chances, share * logistic(log_odds.max(1)))
        shown = (np.floor(1000 * chances) / 1000).clip(_LEAST, 1 - _LEAST)
        return dict(zip(tracks, shown.tolist(), strict=True))

    def _timing(self, tracks: Sequence[SightingRecord], known: list[SightingRecord]) -> np.ndarray:
        """Give each track's best transit with a known one, in log odds above that of no time."""
        transits = self._model.transits
        pairs = slice(len(tracks)), slice(len(tracks), None)
        walks, against = (own[pairs] for own in transits.log_odds([*tracks, *known]))
        return walks.max(1) + against.min(1) - math.log(transits.crowd.odds(math.inf))


def sum_of(index: EmbeddingIndex, sightings: Collection[SightingRecord]) -> np.ndarray:
    """Give the unit sum of their vectors, each weighted by its crops."""
    weights = weight_of([seen.crops_seen for seen in sightings]).astype(np.float32)
    return unit(weights @ index.table.get(seen.key for seen in sightings))


def references_of(index: EmbeddingIndex, sure: Sequence[SightingRecord]) -> np.ndarray:
    """Give what a named person is known by: the sum, and each outfit that a user vouched for."""
    vouched = index.table.get(seen.key for seen in sure if seen.is_confirmed and len(sure) > 1)
    return np.vstack([vouched, sum_of(index, sure)]) if sure else vouched


def _settled(before: Weighed) -> Weighed:
    """Pick those that need not earn the name again, as what they earned it by may have expired."""
    newest = max((seen.end for seen in before if seen.camera), default=0)
    sure = [seen for seen, own in before.items() if seen.is_confirmed or own >= SURE]
    settled = [seen for seen in sure if seen.is_confirmed or seen.end < newest - LONGEST_WALK_S]
    return {seen: 1.0 if seen.is_confirmed else before[seen] for seen in settled or sure[:1]}

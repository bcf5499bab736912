"""The few people whom some tracks could be, found in a time that hardly grows with the gallery."""

from collections.abc import Collection, Sequence

import numpy as np

from fedprompt.core.vectors import unit
from fedprompt.identity.linking.index import EmbeddingIndex
from fedprompt.identity.matching.appearance import USUAL_RELIABILITY, score_of, weight_of
from fedprompt.identity.matching.evidence import Evidence, Neighbourhood
from fedprompt.identity.matching.fitting import SiteModel
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import Person

_RIVALS = 4
_MOST_ALIKE = 24  # sightings of the whole gallery
_AROUND = 128  # sightings before in time, and as many after
_MOST_ALIKE_AROUND = 12
_TRACKS_PER_PERSON = 48  # the newest, beside those that a user vouched for


class Neighbours:
    """Looks up neighbourhoods under one model."""

    def __init__(self, database: Database, index: EmbeddingIndex, model: SiteModel) -> None:
        self._database = database
        self._table = index.table
        self._model = model

    def tracks_of(self, person: Person) -> list[SightingRecord]:
        """List those that can be compared, in order of time."""
        tracks = self._database.kept_of(person)
        tracks = [track for track in tracks if track.key in self._table]
        older, newest = tracks[:-_TRACKS_PER_PERSON], tracks[-_TRACKS_PER_PERSON:]
        return [track for track in older if track.is_confirmed][-_TRACKS_PER_PERSON:] + newest

    def around(
        self, tracks: Sequence[SightingRecord], vectors: np.ndarray, excluded: Collection[int]
    ) -> Neighbourhood:
        """Gather some tracks' rivals. The vectors are standardised.

        `excluded` holds people's numbers.
        """
        everyone = list(tracks)
        rivals = {}
        centre = unit(weight_of([track.crops_seen for track in tracks]) @ vectors)
        for person in self._rivals(tracks, centre, excluded):
            theirs = self.tracks_of(person)
            rivals[person] = list(range(len(everyone), len(everyone) + len(theirs)))
            everyone += theirs
        theirs_vectors = self._table.get(track.key for track in everyone[len(tracks) :])
        evidence = Evidence(self._model, everyone, np.concatenate([vectors, theirs_vectors]))
        return Neighbourhood(evidence, list(range(len(tracks))), rivals)

    def _rivals(
        self, tracks: Sequence[SightingRecord], centre: np.ndarray, excluded: Collection[int]
    ) -> list[Person]:
        """Pick people by the odds of their most promising sighting alone."""
        first, last = tracks[0], tracks[-1]
        keys = [*self._table.nearest(centre, _MOST_ALIKE + len(tracks))]
        keys += self._alike_around(first, last, centre)
        found = self._database.kept(keys).values()
        others = [seen for seen in found if seen.person.number not in excluded]
        appearance = self._model.appearance
        scores = score_of(appearance.similarity(self._table.get(s.key for s in others) @ centre))
        within = [seen.view == last.view for seen in others]
        transit = self._model.transits.log_odds([first, last, *others])[0][:2, 2:].max(0)
        odds = appearance.log_ratio(scores, within, USUAL_RELIABILITY) + transit
        return list(dict.fromkeys(others[row].person for row in np.argsort(-odds)))[:_RIVALS]

    def _alike_around(
        self, first: SightingRecord, last: SightingRecord, centre: np.ndarray
    ) -> list[int]:
        """The right time can make up for a likeness that would be lost in a large gallery."""
        keys = self._database.keys_around(first.start, last.start, _AROUND)
        keys = [key for key in keys if key in self._table]
        best = np.argsort(-self._table.get(keys) @ centre)[:_MOST_ALIKE_AROUND]
        return [keys[row] for row in best]

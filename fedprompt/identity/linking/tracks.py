"""Storing what cameras tell of their tracks."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedprompt.core.errors import StorageError
from fedprompt.core.reminders import Reminders
from fedprompt.identity.linking.association import Association
from fedprompt.identity.linking.index import CurrentIndex
from fedprompt.identity.linking.reviser import Reviser
from fedprompt.identity.matching.sightings import NOBODY, SightingRecord
from fedprompt.identity.store import footage, namings
from fedprompt.identity.store.cannot_link import note_together
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import Embedding, Sighting, TrackUpdate

log = logging.getLogger(__name__)


class Intake:
    """Takes `TrackUpdate`s in. Hold the database's lock throughout."""

    def __init__(
        self, database: Database, index: CurrentIndex, association: Association, reviser: Reviser
    ) -> None:
        self.problem: str | None = None  # why the last new track could not be stored
        self._database = database
        self._index = index
        self._association = association
        self._reviser = reviser
        self._reminders = Reminders(log)

    def identify(self, track: TrackUpdate) -> Sighting:
        """Give a new track its person. On a full disk, someone who is known is still matched."""
        assert track.embedding, "A new track needs an embedding."
        database, vector = self._database, track.embedding.vector
        self._index(track.embedding.prompts)
        if known := database.sightings([track.key]).get(track.key):
            return self._meet_again(track, known)
        self._reviser.keep_up()
        index = self._index()
        times = database.clock.now(), track.start, track.end
        seen = SightingRecord(
            track.key,
            NOBODY,
            None,
            track.camera,
            *times,
            track.recording,
            crops_seen=track.embedding.crops_seen,
        )
        match = probability = None
        try:
            others = database.sightings(track.beside).values()
            excluded = {*track.excluded, *(other.person.number for other in others)}
            match = self._association.match(index, seen, vector, excluded)
            if match:
                probability = self._association.probability(index, seen, vector, match[0])
            with database.transaction():
                seen = replace(seen, person=match[0] if match else database.get_or_create_person())
                database.add(seen, track.crops)
                database.set_scrap(seen.key, track.is_scrap)
                database.put_vector(seen.key, index.version, vector)
                note_together(database, seen, others)
                footage.note_track(database, track)
                if probability is not None:
                    namings.store(database, seen.person, {seen.key: probability})
                database.queue(seen.person)
        except StorageError as error:
            self.problem = str(error)
            if not match:
                raise
            self._reminders.warn("", f"{error} Known people are still matched.")
            return namings.with_probability(
                Sighting(seen.key, *match, is_stored=False), probability
            )
        self.problem = None
        index.add([(seen, vector)])
        sighting = Sighting(seen.key, seen.person, match[1] if match else None)
        return namings.with_probability(sighting, probability)

    def update(self, tracks: Sequence[TrackUpdate]) -> None:
        """Store how long they have lasted, and any newer crops. Erased ones stay erased.

        That reaches the disk within seconds, or at once if it changes an id.
        """
        database = self._database
        revisions, improved = [], []
        for track in tracks:
            if track.embedding:
                self._index(track.embedding.prompts)
        with database.transaction(may_wait=True):
            for track in tracks:
                database.set_end(track.key, track.end, database.clock.now())
                database.set_scrap(track.key, track.is_scrap)
            for track in tracks:
                for seen in database.sightings([track.key]).values():
                    revisions += self._association.part_clashes(seen)
            for track in tracks:
                if track.embedding:
                    improved += self._improve(track, track.embedding)
        if improved and (index := self._index.built) is not None:
            index.add(improved)
        if revisions:
            database.commit()
        self._reviser.announce(revisions)

    def _meet_again(self, track: TrackUpdate, known: SightingRecord) -> Sighting:
        """A file is being run again. Its track keeps the person whom it was last given."""
        database = self._database
        with database.transaction():
            database.set_times(track.key, track.start, track.end, track.recording)
            footage.note_track(database, track)
        probability = namings.probabilities(database, [known]).get(known.key)
        return namings.with_probability(Sighting(known.key, known.person, 1.0), probability)

    def _improve(
        self, track: TrackUpdate, embedding: Embedding
    ) -> list[tuple[SightingRecord, np.ndarray]]:
        """Store its newer crops and vector, and give the index's row, unless it is only history."""
        database = self._database
        if not (seen := database.kept([track.key]).get(track.key)):
            return []
        database.replace_crops(seen.key, track.crops)
        database.set_crops_seen(seen.key, embedding.crops_seen)
        database.put_vector(seen.key, embedding.prompts, embedding.vector)
        database.queue(seen.person)
        return [(seen, embedding.vector)]

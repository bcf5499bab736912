"""Settled people, as labels for tuning."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fedprompt.identity.linking.association import Association
from fedprompt.identity.linking.index import CurrentIndex
from fedprompt.identity.linking.neighbourhood import Neighbours
from fedprompt.identity.matching.evidence import Evidence
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store.cannot_link import is_apart_from_anyone
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import Person


@dataclass(frozen=True)
class LabelledPerson:
    """One person's newest tracks on this device, and the evidence that they belong together."""

    person: Person
    crop_counts: dict[SightingRecord, int]  # of those tracks, the earliest first
    evidence: Evidence  # over their tracks that have vectors, on any device
    proxies: dict[SightingRecord, np.ndarray]  # other devices' vectors, less their cameras' means
    is_corrected: bool  # a user has said who they are, or are not


def newest_own_tracks(database: Database, limit: int) -> list[SightingRecord]:
    return list(database.kept(database.newest(None, limit)).values())


def labelled_people(
    database: Database, current: CurrentIndex, association: Association, limit: int
) -> list[LabelledPerson]:
    """Give the people of so many of the newest tracks, the newest first."""
    tracks = defaultdict[Person, list[SightingRecord]](list)
    for seen in newest_own_tracks(database, limit):
        tracks[seen.person].append(seen)
    people = []
    for person in sorted(tracks, key=lambda one: -max(seen.stored_at for seen in tracks[one])):
        own = sorted(tracks[person], key=lambda seen: seen.start)
        with database.lock:
            model = association.model(index := current())
            weighed = Neighbours(database, index, model).tracks_of(person)
            vectors = index.table.get(seen.key for seen in weighed)
            shared = database.vectors([s.key for s in weighed if s.device], index.version)
            proxies = {s: index.standardiser.centred(v[None], [s.view])[0] for s, v in shared}
            counts = {seen: database.crop_count(seen.key) for seen in own}
            is_apart = is_apart_from_anyone(database, person)
        is_corrected = is_apart or any(seen.is_confirmed for seen in weighed + own)
        if counts := {seen: count for seen, count in counts.items() if count}:
            people.append(
                LabelledPerson(
                    person, counts, Evidence(model, weighed, vectors), proxies, is_corrected
                )
            )
    return people

"""Gathering a cohort, in a time that hardly grows with the gallery."""

from collections.abc import Collection

import numpy as np

from fedprompt.identity.linking.index import EmbeddingIndex
from fedprompt.identity.matching.cohort import Cohort, cosines_among
from fedprompt.identity.store import namings
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import Person

_NEAREST = 192  # sightings, to each vector in question
_SAMPLED = 256


def cohort_of(
    database: Database, index: EmbeddingIndex, people: Collection[int], vectors: np.ndarray
) -> Cohort:
    """Gather all but the people with these numbers, to compare some vectors, or any near."""
    sampled = index.table.sample(_SAMPLED)
    keys = set(sampled)
    if len(sampled) < len(index):
        keys.update(*(index.table.nearest(vector, _NEAREST) for vector in vectors))
    owners = _others(database, people, keys)
    drawn = cosines_among(index.drawn)
    level = index.standardiser.strangers_cosine(float(drawn.mean()))
    drawn = 1 - (1 - drawn) * (1 - level) / max(1 - drawn.mean(), 1e-6)  # as if their mean were off
    return _cohort(index, owners, sampled, database.count("people") - len(people), drawn)


def cohort_of_pictures(database: Database, index: EmbeddingIndex, person: Person) -> Cohort:
    """Gather other people's enrolments.

    Any two photos may look more like each other than like what the cameras see. So two photos must
    also stand out among photos, for which drawn figures, as foreign to the cameras, stand in.
    """
    keys = [key for key in namings.enrolments(database, _SAMPLED) if key in index.table]
    owners = _others(database, {person.number}, keys)
    drawn = cosines_among(index.standardiser(index.drawn, [None] * len(index.drawn)))
    return _cohort(index, owners, keys, len(set(owners.values())), drawn)


def _others(database: Database, people: Collection[int], keys: Collection[int]) -> dict[int, int]:
    owners = namings.owners(database, keys)
    return {key: number for key, number in owners.items() if number not in people}


def _cohort(
    index: EmbeddingIndex, owners: dict[int, int], sampled: list[int], size: int, drawn: np.ndarray
) -> Cohort:
    keys = sorted(owners, key=owners.__getitem__)
    return Cohort(
        vectors=index.table.get(keys),
        people=np.array([owners[key] for key in keys], int),
        is_sampled=np.isin(keys, sampled),
        size=size,
        drawn=drawn,
    )

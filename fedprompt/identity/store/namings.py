"""How sure each sighting of a named person is, and whether it has set off an alert."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import SURE, Person, Revision, Sighting

A = TypeVar("A", Sighting, Revision)


def stored(database: Database, person: Person) -> dict[int, float]:
    """Give the probabilities of their sightings by key, as they were last weighed."""
    query = (
        "SELECT sighting, probability FROM namings CROSS JOIN sightings ON key = sighting "
        "WHERE namings.person = ?1 AND +sightings.person = ?1"
    )
    return dict(database.run(query, person.number))


def store(database: Database, person: Person, probabilities: Mapping[int, float]) -> None:
    for key, probability in probabilities.items():
        database.run(
            "INSERT INTO namings (sighting, person, probability) VALUES (?1, ?2, ?3) "
            "ON CONFLICT (sighting) DO UPDATE "
            "SET has_alerted = has_alerted AND person = ?2, person = ?2, probability = ?3",
            *(key, person.number, probability),
        )


def probabilities(database: Database, sightings: Iterable[SightingRecord]) -> dict[int, float]:
    """Give by key how likely each is to show its person, for those whose person has a name.

    It is 1 for one that a user vouched for, and 0 for one that has never been weighed.
    """
    if not (named := [seen for seen in sightings if seen.person.name]):
        return {}
    query = f"SELECT sighting, person, probability FROM namings WHERE sighting {AMONG}"
    rows = database.run(query, listed(seen.key for seen in named))
    weighed = {(key, person): probability for key, person, probability in rows}
    return {
        seen.key: 1.0 if seen.is_confirmed else weighed.get((seen.key, seen.person.number), 0.0)
        for seen in named
    }


def with_probability(answer: A, probability: float | None) -> A:
    """Add it to an answer, whose person keeps their name only if it is sure."""
    if probability is None or probability >= SURE:
        return replace(answer, probability=probability)
    nameless = replace(answer.person, name=None)
    return replace(answer, person=nameless, probability=probability, possibly=answer.person.name)


def current(database: Database, key: int) -> Sighting | None:
    """Give a sighting as an answer would now, with no similarity. None once it is gone."""
    with database.lock:
        if not (seen := database.sightings([key]).get(key)):
            return None
        probability = probabilities(database, [seen]).get(key)
        return with_probability(Sighting(key, seen.person, None), probability)


def owners(database: Database, keys: Collection[int]) -> dict[int, int]:
    """Give their people's numbers by key."""
    return dict(database.run(f"SELECT key, person FROM sightings WHERE key {AMONG}", listed(keys)))


def enrolments(database: Database, limit: int) -> list[int]:
    """Give the keys of the newest."""
    query = "SELECT key FROM sightings WHERE camera IS NULL ORDER BY end_at DESC LIMIT ?"
    return database.column(query, limit)


def enrolled_at(database: Database, person: Person) -> float | None:
    """Say when they were first enrolled, by the retention clock."""
    query = "SELECT min(stored_at) FROM sightings WHERE person = ? AND +camera IS NULL"
    return database.one(query, person.number)


def spans_with_alerts(database: Database, person: Person) -> list[tuple[float, float, int, bool]]:
    """Give the start, end and key of their tracks in order, and whether each set off an alert."""
    return database.run(
        "SELECT start_at, end_at, key, has_alerted AND namings.person = ?1 FROM sightings "
        "LEFT JOIN namings ON sighting = key WHERE sightings.person = ?1 AND +camera IS NOT NULL "
        "ORDER BY start_at",
        person.number,
    )


def mark_alerted(database: Database, key: int) -> None:
    database.run("UPDATE namings SET has_alerted = 1 WHERE sighting = ?", key)

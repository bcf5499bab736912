"""Cannot-link constraints: who was seen together, and who is not who on a user's word.

Times show most of who was together. A user's ruling has two sides that never become one
person. Each holds a person's sightings, which binds them wherever they move, and the person too,
which outlasts those sightings' retention.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable

from fedprompt.identity.matching.sightings import FORGIVEN, SightingRecord, pairs_at_once
from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import Person

_Sides = set[tuple[int, int]]  # each a ruling, and 0 or 1

_ROWS_OF_PERSON = (
    "SELECT rowid FROM apart WHERE person = ?1 UNION ALL SELECT apart.rowid "
    "FROM sightings CROSS JOIN apart ON sighting = key WHERE sightings.person = ?1"
)


def people_with(database: Database, seen: SightingRecord) -> set[int]:
    """The numbers of those whom its camera saw meanwhile."""
    query = (
        "SELECT person FROM sightings WHERE camera = ? AND end_at >= ? AND +start_at <= ? "
        "AND +device IS NULL AND recording IS ?"
    )
    return set(database.column(query, seen.camera, seen.start, seen.end, seen.recording))


def note_together(
    database: Database, seen: SightingRecord, others: Iterable[SightingRecord]
) -> None:
    """Store a caller's word that they are other people. Unlike times, it is never forgiven."""
    for other in others:
        database.run("INSERT INTO together VALUES (?, ?)", seen.key, other.key)


def said_to_differ(database: Database, keys: Iterable[int]) -> set[int]:
    """Give the keys of the sightings that a caller said are other people than any of these."""
    query = (
        f"SELECT other FROM together WHERE sighting {AMONG} "
        f"UNION SELECT sighting FROM together WHERE other {AMONG}"
    )
    return set(database.column(query, *[listed(keys)] * 2))


def seconds_together(
    database: Database, sightings: Collection[SightingRecord], person: int
) -> dict[int, float]:
    """Say for how long each of a person's other sightings was beside these, if at all."""
    if not sightings:
        return {}
    keys = {seen.key for seen in sightings}
    meanwhile = database.where(
        "person = ? AND +device IS NULL AND +start_at <= ? AND +end_at >= ?",
        *(person, max(seen.end for seen in sightings), min(seen.start for seen in sightings)),
    )
    both = [*sightings, *(seen for seen in meanwhile if seen.key not in keys)]
    found = defaultdict[int, float](float)
    for *rows, seconds in pairs_at_once(both):
        if min(rows) < len(sightings) <= max(rows):
            found[both[max(rows)].key] += seconds
    others = database.sightings(said_to_differ(database, keys)).values()
    return found | {seen.key: math.inf for seen in others if seen.person.number == person}


def clashes(
    database: Database,
    sightings: Collection[SightingRecord],
    person: int,
    ignoring: Collection[int] = (),
) -> set[int]:
    """Give the keys of a person's sightings that were beside these, unless that is forgiven."""
    together = seconds_together(database, sightings, person)
    if not (together := {key: together[key] for key in together if key not in ignoring}):
        return set()
    theirs_s = database.one(
        "SELECT total(end_at - start_at) FROM sightings WHERE person = ?", person
    )
    shorter_s = min(sum(seen.seconds for seen in sightings), theirs_s)
    return set(together) if sum(together.values()) > FORGIVEN * shorter_s else set()


def keep_apart(database: Database, first: Person, second: Person) -> None:
    ruling = _new_ruling(database)
    for side, person in enumerate((first, second)):
        database.run(
            "INSERT INTO apart SELECT ?1, ?2, NULL, ?3 UNION ALL "
            "SELECT ?1, ?2, key, NULL FROM sightings WHERE person = ?3 AND +device IS NULL",
            *(ruling, side, person.number),
        )


def are_apart(database: Database, first: Person, second: Person) -> bool:
    return bool(_opposed(_sides_of(database, first), _sides_of(database, second)))


def may_be_one(database: Database, first: Person, second: Person) -> bool:
    """Whether a user could still say so: neither two names nor a ruling stand against it."""
    return not (first.name and second.name) and not are_apart(database, first, second)


def is_apart_from_anyone(database: Database, person: Person) -> bool:
    return bool(_sides_of(database, person))


def is_ruled_out(
    database: Database, sightings: Collection[SightingRecord], people: Collection[Person]
) -> bool:
    """Say whether a user's ruling stands against all these being one person."""
    query = f"SELECT ruling, side FROM apart WHERE sighting {AMONG}"
    sides = set(database.run(query, listed(seen.key for seen in sightings)))
    sides = sides.union(*(_sides_of(database, person) for person in people))
    return bool(_opposed(sides, sides))


def overrule(database: Database, merged: Person) -> None:
    """A user has merged two sides after all. What the rulings say of anyone else still holds."""
    sides = _sides_of(database, merged)
    for ruling in _opposed(sides, sides):
        values = merged.number, ruling, _new_ruling(database)
        database.run(
            "INSERT INTO apart SELECT ?3, side, sighting, person FROM apart "
            f"WHERE ruling = ?2 AND side = 1 AND rowid NOT IN ({_ROWS_OF_PERSON})",
            *values,
        )
        database.run(
            "UPDATE apart SET ruling = ?3 "
            f"WHERE ruling = ?2 AND side = 0 AND rowid IN ({_ROWS_OF_PERSON})",
            *values,
        )


def _sides_of(database: Database, person: Person) -> _Sides:
    query = f"SELECT ruling, side FROM apart WHERE rowid IN ({_ROWS_OF_PERSON})"
    return set(database.run(query, person.number))


def _opposed(first: _Sides, second: _Sides) -> set[int]:
    return {ruling for ruling, side in first if (ruling, 1 - side) in second}


def _new_ruling(database: Database) -> int:
    return (database.one("SELECT max(ruling) FROM apart") or 0) + 1

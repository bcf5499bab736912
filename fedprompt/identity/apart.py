"""Who is not who, on a user's word.

A ruling has two sides that never become one person. Each holds a person's sightings, which binds
them wherever they move, and the person too, which outlasts those sightings' retention.
"""

from collections.abc import Collection

from fedprompt.identity.connection import AMONG, listed
from fedprompt.identity.database import Database
from fedprompt.identity.sightings import Stored
from fedprompt.protocol.tracks import Person

_Sides = set[tuple[int, int]]  # each a ruling, and 0 or 1

_ROWS_OF_PERSON = (
    "SELECT rowid FROM apart WHERE person = ?1 UNION ALL SELECT apart.rowid "
    "FROM sightings CROSS JOIN apart ON sighting = key WHERE sightings.person = ?1"
)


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


def is_apart_from_anyone(database: Database, person: Person) -> bool:
    return bool(_sides_of(database, person))


def are_apart_from(database: Database, sightings: Collection[Stored], person: Person) -> bool:
    query = f"SELECT ruling, side FROM apart WHERE sighting {AMONG}"
    sides = set(database.run(query, listed(seen.key for seen in sightings)))
    return bool(sides and _opposed(sides, _sides_of(database, person)))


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

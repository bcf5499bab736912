"""The table of close calls. One that has a `part` is within one person."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.database import Database

_PAGE = 100


class CloseCall(NamedTuple):
    """A change that a review weighed, and did not make."""

    person: int
    other: int
    part: list[int]  # keys of the sightings that might leave
    gain: float


def replace_close_calls(database: Database, person: int, calls: Iterable[CloseCall]) -> None:
    """Store these in place of a person's earlier ones. One that is still open keeps its number."""
    numbers = []
    for call in calls:
        sides = call.person, call.other, listed(call.part)
        database.run(
            "INSERT INTO doubts (person, other, part, gain) VALUES (?,?,?,?) "
            "ON CONFLICT (person, other, part) DO UPDATE SET gain = excluded.gain",
            *(*sides, call.gain),
        )
        query = "SELECT number FROM doubts WHERE person = ? AND other = ? AND part = ?"
        numbers.append(database.one(query, *sides))
    query = f"DELETE FROM doubts WHERE (person = ?1 OR other = ?1) AND number NOT {AMONG}"
    database.run(query, person, listed(numbers))


def closest_first(database: Database) -> Iterator[int]:
    """Give their numbers, reading a page at a time."""
    query = (
        "SELECT gain, number FROM doubts WHERE (gain, number) < (?, ?) "
        "ORDER BY gain DESC, number DESC LIMIT ?"
    )
    last = math.inf, 0
    while rows := database.run(query, *last, _PAGE):
        yield from (number for _, number in rows)
        last = rows[-1]


def close_call(database: Database, number: int) -> CloseCall | None:
    query = "SELECT person, other, part, gain FROM doubts WHERE number = ?"
    for person, other, part, gain in database.run(query, number):
        return CloseCall(person, other, json.loads(part), gain)
    return None


def drop_close_calls(database: Database, numbers: Iterable[int]) -> None:
    with database.transaction():
        database.run(f"DELETE FROM doubts WHERE number {AMONG}", listed(numbers))

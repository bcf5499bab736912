"""Close calls, kept for a user to settle: the changes that a review weighed and did not make."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedprompt.core.vectors import logistic
from fedprompt.identity.apart import are_apart
from fedprompt.identity.connection import AMONG, listed
from fedprompt.identity.database import Database, NotFoundError
from fedprompt.identity.profiles import ShownSighting, shown
from fedprompt.identity.proposals import Proposal
from fedprompt.identity.sightings import Stored
from fedprompt.identity.together import clashes
from fedprompt.protocol.tracks import Person

_LEAST_GAIN = math.log(1 / 19)  # a doubt of 0.05
_SHOWN = 6  # sightings of each side
_PAGE = 100


@dataclass(frozen=True)
class Side:
    """One of the two looks that a doubt compares."""

    person: Person
    sightings: list[ShownSighting]


@dataclass(frozen=True)
class Doubt:
    """Are these two sides one person? Both have the same `person` if they are taken for one now."""

    number: int
    doubt: float  # that the gallery has it wrong: 0.5 is as close as a call gets by itself
    first: Side
    second: Side


@dataclass(frozen=True)
class Question(Doubt):
    """A doubt, with what it takes to settle it."""

    part: list[Stored]  # all who leave if the second side is someone else; empty for two people

    @property
    def shown(self) -> list[int]:
        return [seen.key for side in (self.first, self.second) for seen in side.sightings]


def note(database: Database, person: Person, declined: Sequence[Proposal]) -> None:
    """In place of their earlier doubts. One that is still open keeps its number."""
    close = [one for one in declined if one.gain > _LEAST_GAIN]
    rows = [
        (*sorted((person.number, one.to.number)), listed([]), one.gain)
        for one in close
        if one.to and one.part is None and _may_be_one(database, person, one.to)
    ]
    if leaving := [one for one in close if one.part and not one.to]:
        best = max(leaving, key=lambda one: one.gain)
        part = listed(sorted(seen.key for seen in best.part or ()))
        rows.append((person.number, person.number, part, best.gain))
    numbers = []
    for row in rows:
        database.run(
            "INSERT INTO doubts (person, other, part, gain) VALUES (?,?,?,?) "
            "ON CONFLICT (person, other, part) DO UPDATE SET gain = excluded.gain",
            *row,
        )
        query = "SELECT number FROM doubts WHERE person = ? AND other = ? AND part = ?"
        numbers.append(database.one(query, *row[:3]))
    query = f"DELETE FROM doubts WHERE (person = ?1 OR other = ?1) AND number NOT {AMONG}"
    database.run(query, person.number, listed(numbers))


def most_doubtful(database: Database, limit: int) -> list[Doubt]:
    found: dict[int, Doubt] = {}
    query = "SELECT number FROM doubts ORDER BY gain DESC LIMIT ? OFFSET ?"
    offset = 0
    while len(found) < limit and (numbers := database.column(query, _PAGE, offset)):
        offset += _PAGE
        for number in numbers:
            if len(found) < limit and (question := _question(database, number)):
                found[number] = Doubt(number, question.doubt, question.first, question.second)
    return list(found.values())


def take(database: Database, number: int) -> Question:
    """It leaves the list."""
    if not (question := _question(database, number)):
        raise NotFoundError(
            f"Doubt {number} is not open: it was settled, or its people have changed. "
            "List the doubts again."
        )
    database.run("DELETE FROM doubts WHERE number = ?", number)
    return question


def _question(database: Database, number: int) -> Question | None:
    """None if corrections, reviews or retention have overtaken it."""
    with database.lock:
        query = "SELECT person, other, part, gain FROM doubts WHERE number = ?"
        if not (rows := database.run(query, number)):
            return None
        first, second = map(database.numbered, rows[0][:2])
        keys = set(json.loads(rows[0][2]))
        own = database.own_sightings(first)
        part = [seen for seen in own if seen.key in keys]
        if keys:
            if len(part) < len(keys) or any(seen.is_confirmed for seen in part):
                return None
            sides = [seen for seen in own if seen.key not in keys], part
        elif _may_be_one(database, first, second) and not clashes(database, own, second.number):
            sides = own, database.own_sightings(second)
        else:
            return None
        ours, theirs = (_to_show(database, side) for side in sides)
    if not (ours and theirs):
        return None
    doubt = float(logistic(rows[0][3]))
    return Question(number, doubt, Side(first, ours), Side(second, theirs), part)


def _may_be_one(database: Database, first: Person, second: Person) -> bool:
    return not (first.name and second.name) and not are_apart(database, first, second)


def _to_show(database: Database, sightings: Sequence[Stored]) -> list[ShownSighting]:
    """What a user has vouched for comes first, and then the newest."""
    kept = database.kept(seen.key for seen in sightings).values()
    best = sorted(kept, key=lambda seen: (seen.is_confirmed, seen.start), reverse=True)[:_SHOWN]
    return [one for one in shown(database, best) if one.crops]

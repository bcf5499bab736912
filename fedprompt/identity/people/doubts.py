"""Close calls, kept for a user to settle: the changes that a review weighed and did not make."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from fedprompt.core.errors import StorageError
from fedprompt.core.vectors import logistic
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.people.profiles import shown
from fedprompt.identity.results import Doubt, NotFoundError, ShownSighting, Side
from fedprompt.identity.store.cannot_link import clashes, may_be_one
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.doubts import close_call, closest_first, drop_close_calls

_SHOWN = 6  # sightings of each side


@dataclass(frozen=True)
class Question(Doubt):
    """A doubt, with what it takes to settle it."""

    # All that leave if the second side is someone else. It is empty for two people.
    part: list[SightingRecord]

    @property
    def shown(self) -> list[int]:
        return [seen.key for side in (self.first, self.second) for seen in side.sightings]


def most_doubtful(database: Database, limit: int) -> list[Doubt]:
    """List the closest calls. Any that were overtaken are dropped, or each list would meet them."""
    found: dict[int, Doubt] = {}
    overtaken = []
    for number in closest_first(database):
        if len(found) == limit:
            break
        if own := _question(database, number):
            found[number] = Doubt(number, own.doubt, own.first, own.second)
        else:
            overtaken.append(number)
    if overtaken:
        with suppress(StorageError):
            drop_close_calls(database, overtaken)
    return list(found.values())


def take(database: Database, number: int) -> Question:
    """Take a doubt off the list, to settle it."""
    if not (question := _question(database, number)):
        raise NotFoundError(
            f"Doubt {number} is not open: it was settled, or its people have changed. "
            "List the doubts again."
        )
    drop_close_calls(database, [number])
    return question


def _question(database: Database, number: int) -> Question | None:
    """None if corrections, reviews or retention have overtaken it."""
    with database.lock:
        if not (call := close_call(database, number)):
            return None
        first, second = database.numbered(call.person), database.numbered(call.other)
        own = database.kept_of(first)
        part = [seen for seen in database.sightings(call.part).values() if seen.person == first]
        if call.part:
            if len(part) < len(call.part) or any(seen.is_confirmed for seen in part):
                return None
            leaving = set(call.part)
            sides = (
                [seen for seen in own if seen.key not in leaving],
                [seen for seen in own if seen.key in leaving],
            )
        else:
            sides = own, database.kept_of(second)
            # A regular's history is long, so only `merge` goes through all of it.
            fewer, other = (own, second) if len(own) <= len(sides[1]) else (sides[1], first)
            if not may_be_one(database, first, second) or clashes(database, fewer, other.number):
                return None
        ours, theirs = (_to_show(database, side) for side in sides)
    if not (ours and theirs):
        return None
    doubt = float(logistic(call.gain))
    return Question(number, doubt, Side(first, ours), Side(second, theirs), part)


def _to_show(database: Database, kept: Sequence[SightingRecord]) -> list[ShownSighting]:
    """What a user has vouched for comes first, and then the newest."""
    best = sorted(kept, key=lambda seen: (seen.is_confirmed, seen.start), reverse=True)[:_SHOWN]
    return [one for one in shown(database, best) if one.crops]

"""A gallery's people, a page at a time. It reads the sightings' index, and only a page's rows."""

import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from fedprompt.identity.connection import AMONG, listed
from fedprompt.identity.database import Database, NoSuchPersonError
from fedprompt.identity.profiles import VIEW, Summary, summary_of

Order = Literal["recent", "name", "sightings", "number"]

_LAST_SEEN = (
    "(SELECT max(end_at) FROM sightings "
    "WHERE person = number AND is_kept = {} AND +camera IS NOT NULL)"
)
_ORDERS: dict[Order, str] = {
    # History is older than what is kept, so it is read only of those who have nothing else.
    "recent": f"ifnull({_LAST_SEEN.format(1)}, {_LAST_SEEN.format(0)}) DESC, number DESC",
    "name": "name IS NULL, name COLLATE NOCASE, number",
    "sightings": "(SELECT count(*) FROM sightings WHERE person = number) DESC, number",
    "number": "number",
}


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Whom to list. What is None does not matter."""

    text: str | None = None  # part of a name, or a number
    named: bool | None = None
    staff: bool | None = None
    camera: str | None = None
    since: float | None = None  # in seconds since 1970
    until: float | None = None


@dataclass(frozen=True)
class Page:
    """Some of the people who pass a filter."""

    total: int
    people: list[Summary]


def page_of(
    database: Database, wanted: Filter, order: Order = "recent", *, limit: int, offset: int = 0
) -> Page:
    with database.lock:
        condition, values = _condition(database, wanted)
        total = database.one(f"SELECT count(*) FROM people WHERE {condition}", *values)
        query = f"SELECT number FROM people WHERE {condition} ORDER BY {_ORDERS[order]} LIMIT ?, ?"
        numbers = database.column(query, *values, offset, limit)
    people = []
    for number in numbers:
        with database.lock, suppress(NoSuchPersonError):  # the cameras get their turn in between
            if (person := database.numbered(number)).number == number:
                people.append(summary_of(database, person))
    return Page(total, people)


def _condition(database: Database, wanted: Filter) -> tuple[str, list[object]]:
    text = (wanted.text or "").strip()
    of_person = _given(
        {
            f"number {AMONG}": listed(_answering_to(database, text)) if text else None,
            "(name IS NOT NULL) = ?": wanted.named,
            "is_staff = ?": wanted.staff,
        }
    )
    of_track = _given(
        {
            f"{VIEW} = ?": wanted.camera or None,
            "+end_at >= ?": wanted.since,
            "+start_at < ?": wanted.until,
        }
    )
    conditions = ["TRUE", *of_person]
    if of_track:
        conditions.append(
            "EXISTS (SELECT 1 FROM sightings WHERE person = number AND +camera IS NOT NULL "
            f"AND {' AND '.join(of_track)})"
        )
    return " AND ".join(conditions), [*of_person.values(), *of_track.values()]


def _given(conditions: dict[str, object]) -> dict[str, object]:
    return {condition: value for condition, value in conditions.items() if value is not None}


def _answering_to(database: Database, text: str) -> list[int]:
    part = _folded(text)
    numbers = [person.number for person in database.with_names() if part in _folded(person.name)]
    with suppress(ValueError, NoSuchPersonError):
        numbers.append(database.numbered(int(text.removeprefix("#"))).number)
    return numbers


def _folded(text: str | None) -> str:
    """Without case, accents, or the kinds of spaces and joiners, which people type variously."""
    letters = unicodedata.normalize("NFKD", text or "").casefold()
    return "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf", "Zs"))

"""What a user says of who is who. Each is one transaction, and no review undoes it."""

from collections.abc import Collection, Sequence

from fedprompt.core.errors import FedPromptError
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.people import doubts
from fedprompt.identity.store import audit, cannot_link, regrouping
from fedprompt.identity.store.cannot_link import clashes
from fedprompt.identity.store.database import Database
from fedprompt.protocol.mqtt.topics import checked_name
from fedprompt.protocol.tracks import Person


def rename(database: Database, number: int, name: str | None) -> Person:
    """Name a person. None takes their name away."""
    name = None if name is None else checked_name(name, "name")
    with database.transaction():
        person = database.numbered(number)
        if name and (namesake := database.named(name)) and namesake != person:
            raise FedPromptError(
                f"{name!r} is person {namesake.number}. Choose another name, or merge the two."
            )
        if name:
            database.confirm(person)
        audit.record(database, "name" if name else "unname", person.number)
        database.queue(person)
        return database.rename(person, name)


def mark_staff(database: Database, number: int, is_staff: bool) -> Person:
    with database.transaction():
        person = database.numbered(number)
        database.set_staff(person, is_staff)
        if is_staff:
            database.confirm(person)
        audit.record(database, "staff" if is_staff else "unstaff", person.number)
        return person


def merge(database: Database, number: int, into: int) -> Person:
    """Make two people one, and return who stays: `into`, unless only the other has a name."""
    with database.transaction():
        first, second = database.numbered(number), database.numbered(into)
        if number == into:
            raise FedPromptError(f"Person {number} was given twice. Give two people to merge.")
        # Two numbers that a review has just joined are still worth confirming.
        merged = first if first == second else _join(database, first, second)
        database.confirm(merged)
        audit.record(database, "merge", merged.number, into if merged.number == number else number)
        return merged


def split(database: Database, number: int, keys: list[int]) -> Person:
    """Give some of their sightings to a new person, and return that person."""
    with database.transaction():
        person = database.numbered(number)
        part = _checked_part(database, person, keys)
        new = _part(database, person, part)
        database.confirm_sightings(keys)
        audit.record(database, "split", person.number, new.number)
        return new


def answer(database: Database, doubt: int, is_same: bool) -> list[Person]:
    """Settle a doubt, and return the one or two people who come of it.

    Only the sightings that the doubt shows are confirmed, as the user saw no others.
    """
    with database.transaction():
        question = doubts.take(database, doubt)
        first, second = question.first.person, question.second.person
        if is_same:
            people = [first if first == second else _join(database, second, first)]
            database.confirm_sightings(question.shown)
        elif question.part:
            people = [first, second := _part(database, first, question.part)]
        else:
            people = [first, second]
            cannot_link.keep_apart(database, first, second)
        database.queue(*people)
        other = None if first == second else second.number
        audit.record(database, "same" if is_same else "different", first.number, other)
        return people


def _join(database: Database, person: Person, into: Person) -> Person:
    both = f"People {person.number} and {into.number}"
    if person.name and into.name:
        raise FedPromptError(
            f"{both} are named {person.name!r} and {into.name!r}. Remove one name first."
        )
    for one in (person, into):
        if not database.own_sightings(one):
            raise FedPromptError(
                f"Person {one.number} was seen only by other devices. Correct them there."
            )
    if together := clashes(database, database.own_sightings(person), into.number):
        raise FedPromptError(
            f"{both} were seen at the same time, so they are two people. If sighting "
            f"{min(together)} of person {into.number} is someone else, split it off first."
        )
    merged, revisions = regrouping.merge(database, person, into, preferred=into)
    cannot_link.overrule(database, merged)
    regrouping.leave_unannounced(database, revisions)
    database.queue(merged)
    return merged


def _part(database: Database, person: Person, part: Sequence[SightingRecord]) -> Person:
    new = database.get_or_create_person()
    regrouping.leave_unannounced(database, regrouping.move(database, part, new))
    cannot_link.keep_apart(database, person, new)
    database.queue(person, new)
    return new


def _checked_part(
    database: Database, person: Person, keys: Collection[int]
) -> list[SightingRecord]:
    theirs = {seen.key: seen for seen in database.sightings_of(person)}
    if not keys:
        raise FedPromptError("No sighting was given. Give those that are someone else.")
    for key in keys:
        if key not in theirs:
            raise FedPromptError(
                f"Person {person.number} has no sighting {key}. Show them to see their sightings."
            )
        if device := theirs[key].device:
            raise FedPromptError(f"Sighting {key} is of the device {device!r}. Correct it there.")
    if theirs.keys() == set(keys):
        raise FedPromptError(
            f"These are all the sightings of person {person.number}. Leave out those that stay."
        )
    return [theirs[key] for key in dict.fromkeys(keys)]

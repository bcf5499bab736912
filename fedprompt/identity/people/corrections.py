"""What a user says of who is who. Each is one transaction, and no review undoes it."""

from collections.abc import Collection, Sequence

from fedprompt.core.errors import FedPromptError
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.people import doubts
from fedprompt.identity.results import ChangedError, Changes
from fedprompt.identity.store import audit, cannot_link, regrouping
from fedprompt.identity.store.cannot_link import clashes
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.directory import summary_of, unchanged
from fedprompt.identity.store.history import rules_of
from fedprompt.protocol.mqtt.topics import checked_name
from fedprompt.protocol.tracks import Person


def change(database: Database, number: int, changes: Changes, version: str | None = None) -> Person:
    """Name a person, mark them as staff, or vouch for sightings. See `unchanged` for `version`."""
    with database.transaction():
        person = unchanged(database, number, version)
        if "name" in changes:
            person = _rename(database, person, changes["name"])
        if "is_staff" in changes:
            _mark_staff(database, person, changes["is_staff"])
        if "confirm" in changes:
            _confirm(database, person, changes["confirm"])
        return person


def merge(
    database: Database,
    number: int,
    into: int,
    version: str | None = None,
    into_version: str | None = None,
) -> Person:
    """Make two people one, and return who stays: `into`, unless only the other has a name."""
    with database.transaction():
        merged = database.numbered(number)
        if number == into:
            raise FedPromptError(f"Person {number} was given twice. Give two people to merge.")
        # Two numbers that a review has just joined are still worth confirming.
        if merged != database.numbered(into) or merged.number not in (number, into):
            pair = unchanged(database, number, version), unchanged(database, into, into_version)
            for person in pair:
                database.confirm(person)  # now, or the other's name would leave theirs in doubt
            merged = _join(database, *pair)
        database.confirm(merged)
        audit.record(database, "merge", merged.number, into if merged.number == number else number)
        return merged


def split(database: Database, number: int, keys: list[int], version: str | None = None) -> Person:
    """Give some of their sightings to a new person, and return that person."""
    with database.transaction():
        person = unchanged(database, number, version)
        part = _checked_part(database, person, keys)
        new = _part(database, person, part)
        database.confirm_sightings(keys)
        audit.record(database, "split", person.number, new.number)
        return new


def answer(
    database: Database, doubt: int, is_same: bool, shown: list[int] | None = None
) -> list[Person]:
    """Settle a doubt, and return the one or two people who come of it.

    Only the sightings that were `shown` are confirmed, as the user saw no others. By default,
    those are the ones that the doubt shows now.
    """
    with database.transaction():
        question = doubts.take(database, doubt)
        first, second = question.first.person, question.second.person
        shown = shown or question.shown
        owners = [seen.person for seen in database.sightings(shown).values()]
        if len(owners) < len(set(shown)) or set(owners) != {first, second}:
            raise ChangedError(
                "These people have changed since you looked, so nothing was done. Look again."
            )
        if is_same:
            people = [first if first == second else _join(database, second, first)]
            database.confirm_sightings(shown)
        elif question.part:
            people = [first, second := _part(database, first, question.part)]
        else:
            people = [first, second]
            cannot_link.keep_apart(database, first, second)
        database.queue(*people)
        other = None if first == second else second.number
        audit.record(database, "same" if is_same else "different", first.number, other)
        return people


def _rename(database: Database, person: Person, name: str | None) -> Person:
    name = None if name is None else checked_name(name, "name")
    if name == person.name:
        return person
    if name and (namesake := database.named(name)) and namesake != person:
        raise FedPromptError(
            f"{name!r} is person {namesake.number}. Choose another name, or merge the two."
        )
    if name:
        database.confirm(person)
    audit.record(database, "name" if name else "unname", person.number)
    database.queue(person)
    return database.rename(person, name)


def _mark_staff(database: Database, person: Person, is_staff: bool) -> None:
    if is_staff == summary_of(database, person).is_staff:
        return
    database.set_staff(person, is_staff)
    if is_staff:
        database.confirm(person)
    audit.record(database, "staff" if is_staff else "unstaff", person.number)


def _confirm(database: Database, person: Person, keys: list[int]) -> None:
    theirs = {seen.key for seen in database.sightings_of(person)}
    if not keys or not theirs.issuperset(keys):
        raise FedPromptError(
            f"Give one or more sightings to confirm, all of person {person.number}."
        )
    database.confirm_sightings(keys)
    database.queue(person)
    audit.record(database, "same", person.number)


def _join(database: Database, person: Person, into: Person) -> Person:
    both = f"People {person.number} and {into.number}"
    if person.name and into.name:
        raise FedPromptError(
            f"{both} are named {person.name!r} and {into.name!r}. Remove one name first."
        )
    if together := clashes(database, database.sightings_of(person), into.number):
        seen = database.sightings(together)[min(together)]
        when = rules_of(database).local.clock(seen.start)
        raise FedPromptError(
            f"{both} were seen at the same time, so they are two people. If the sighting of "
            f"person {into.number} on {seen.camera} at {when:%Y-%m-%d %H:%M:%S %Z} is someone "
            "else, split it off first."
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
    if theirs.keys() == set(keys):
        raise FedPromptError(
            f"These are all the sightings of person {person.number}. Leave out those that stay."
        )
    return [theirs[key] for key in dict.fromkeys(keys)]

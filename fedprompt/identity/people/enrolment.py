"""Pictures that a user gives with a name."""

import time
from collections.abc import Sequence

from fedprompt.core.errors import FedPromptError
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store import audit
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.directory import unchanged
from fedprompt.protocol.tracks import Person, new_key


def enrol(
    database: Database,
    name: str,
    crops: Sequence[bytes],
    count: int,
    number: int | None,
    version: str | None,
) -> SightingRecord:
    """Store so many pictures under a name, as a sighting that never expires.

    They go to the person with that `number`, else to whoever has the name, else to a new one.
    A likeness never chooses for the user.
    """
    with database.transaction():
        person = database.named(name)
        if number is not None:
            person = _confirmed(database, unchanged(database, number, version), name, person)
        person = database.rename(person or database.get_or_create_person(), name)
        stored_at, now = database.clock.now(), time.time()
        seen = SightingRecord(
            new_key(),
            person,
            None,
            None,
            stored_at,
            now,
            now,
            is_confirmed=True,
            crops_seen=count,
        )
        database.add(seen, crops)
        database.queue(person)
        audit.record(database, "enrol", person.number)
        return seen


def _confirmed(database: Database, person: Person, name: str, namesake: Person | None) -> Person:
    """Check the person whom a user chose, and take that as their word for the sightings."""
    if namesake and namesake != person:
        raise FedPromptError(f"{name!r} is person {namesake.number}. Choose another name.")
    if person.name and not namesake:
        raise FedPromptError(
            f"Person {person.number} is {person.name!r}. To add {name!r} as someone else, give no "
            "id. To change their name, rename them."
        )
    database.confirm(person)
    return person

"""Pictures that a user gives with a name."""

import time
from collections.abc import Sequence

from fedprompt.core.errors import FedPromptError
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store import audit
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import Person, new_key


def enrol(
    database: Database, name: str, crops: Sequence[bytes], number: int | None, alike: Person | None
) -> SightingRecord:
    """Store pictures under a name, as a sighting that never expires.

    They go to the person with that `number`, else to whoever has the name, else to the unnamed
    person whom they are `alike`, else to a new one.
    """
    with database.transaction():
        person = database.named(name)
        if number is not None:
            numbered = database.numbered(number)
            if person and person != numbered:
                raise FedPromptError(f"{name!r} is person {person.number}. Choose another name.")
            if numbered.number != number and numbered.name not in (None, name):
                raise FedPromptError(
                    f"Person {number} has been merged into {numbered.name!r}. To add "
                    f"{name!r} as someone else, give no number."
                )
            person = numbered
            database.confirm(person)
        elif not person and alike and not alike.name:
            person = alike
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
            crops_seen=len(crops),
        )
        database.add(seen, crops)
        database.queue(person)
        audit.record(database, "enrol", person.number)
        return seen

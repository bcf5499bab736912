"""The audit log: who searched, corrected, erased or drew, and when.

It holds people's numbers, and never a name, a fleet id or a picture, so `forget` leaves it whole.
"""

import time

from fedprompt.identity.actors import current_actor
from fedprompt.identity.results import Action, AuditEntry
from fedprompt.identity.store.connection import Connection

# Apart, so that no flood of searches pushes an erasure out.
MAX_SEARCHES = 20_000
MAX_CHANGES = 50_000


def record(
    database: Connection,
    action: Action,
    person: int | None,
    other: int | None = None,
    *,
    camera: str | None = None,
) -> None:
    """Add an entry. Within the transaction of a change, it is stored with that or not at all."""
    via, by = current_actor()
    is_search = action == "search"
    with database.transaction():
        turn = (database.one("SELECT max(turn) FROM audit WHERE is_search = ?", is_search) or 0) + 1
        database.run(
            "INSERT INTO audit (is_search, turn, at, action, via, actor, person, other, camera) "
            "VALUES (?,?,?,?,?,?,?,?,?)",
            *(is_search, turn, time.time(), action, via, by, person, other, camera),
        )
        oldest = turn - (MAX_SEARCHES if is_search else MAX_CHANGES)
        database.run("DELETE FROM audit WHERE is_search = ? AND turn <= ?", is_search, oldest)


def entries(
    database: Connection, *, limit: int, before: int | None = None, person: int | None = None
) -> list[AuditEntry]:
    """List entries, the newest first. `before` is an entry's number."""
    rows = database.run(
        "SELECT number, at, action, via, actor, person, other, camera FROM audit "
        "WHERE (?1 IS NULL OR number < ?1) AND (?2 IS NULL OR ?2 IN (person, other)) "
        "ORDER BY number DESC LIMIT ?3",
        *(before, person, limit),
    )
    return [AuditEntry(*row) for row in rows]

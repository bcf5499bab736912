"""Telling, once a visit, that someone who is enrolled has been seen."""

import math
from contextlib import suppress

from fedprompt.core.errors import StorageError
from fedprompt.identity.store import namings
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.history import rules_of
from fedprompt.protocol.tracks import Alert, Answer, Person, Revision, Sighting

# The probability from which an alert is given. A weak backbone is seldom sure from a picture alone,
# and an alert that says "possibly" serves a user better than none.
LIKELY = 0.9


def alert_for(database: Database, answer: Answer) -> Alert | None:
    """Give the alert that an answer sets off, if any, and note that it has been given.

    A track that was over before its person was enrolled is no news, and sets off none.
    """
    if not isinstance(answer, Sighting | Revision):
        return None
    if (probability := answer.probability or 0) < LIKELY:
        return None
    enrolled_at = namings.enrolled_at(database, answer.person)
    seen = database.sightings([answer.key]).get(answer.key)
    if enrolled_at is None or not (seen and seen.camera) or seen.stored_at < enrolled_at:
        return None
    if _visit_has_alerted(database, answer.person, seen.key):
        return None
    with suppress(StorageError), database.transaction(is_urgent=True):  # better twice than never
        namings.store(database, answer.person, {seen.key: probability})
        namings.mark_alerted(database, seen.key)
    return Alert(
        key=seen.key,
        camera=seen.camera,
        end=seen.end,
        person=answer.person,
        probability=probability,
        possibly=answer.possibly,
    )


def _visit_has_alerted(database: Database, person: Person, key: int) -> bool:
    """Go by the tracks' own times, as reports do, so that it does not matter when they arrived."""
    gap_s = rules_of(database).visit_gap_s
    until, has_key, has_alerted = -math.inf, False, False
    for start, end, own_key, was_alert in namings.spans_with_alerts(database, person):
        if start - until > gap_s:
            if has_key:
                break
            has_alerted = False
        until = max(until, end)
        has_key |= own_key == key
        has_alerted |= bool(was_alert)
    return has_alerted

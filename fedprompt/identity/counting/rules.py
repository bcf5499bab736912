"""The two settings that decide how a site counts. They stay in the gallery's file."""

import logging
from dataclasses import dataclass

from fedprompt.core.errors import FedPromptError
from fedprompt.core.reminders import Reminders
from fedprompt.identity.counting.local_time import LOCAL, LocalTime
from fedprompt.identity.database import Database
from fedprompt.identity.limits import parse_duration
from fedprompt.identity.links import LONGEST_WALK_S

DAY_S = 86_400.0

_reminders = Reminders(logging.getLogger(__name__))


@dataclass(frozen=True)
class Rules:
    """Where hours and days begin, and how long someone is unseen before their visit is over."""

    local: LocalTime
    visit_gap_s: float


def rules_of(
    database: Database, timezone: str | None = None, visit_gap: str | None = None
) -> Rules:
    """The stored ones, but for those that are given."""
    stored_gap_s = float(database.setting("visit_gap_s") or LONGEST_WALK_S)
    return Rules(
        LocalTime(timezone) if timezone else _stored_time(database),
        parse_visit_gap(visit_gap) if visit_gap else stored_gap_s,
    )


def store_rules(database: Database, timezone: str | None, visit_gap: str | None) -> None:
    """None leaves a setting as it is."""
    if timezone is not None:
        database.set("timezone", timezone)
    if visit_gap is not None:
        database.set("visit_gap_s", parse_visit_gap(visit_gap))


def _stored_time(database: Database) -> LocalTime:
    """A zone that this machine does not know must not hold up retention."""
    try:
        return LocalTime(str(database.setting("timezone") or LOCAL))
    except FedPromptError as error:
        _reminders.warn("", f"{database.path}: {error} Going on in this machine's time.")
        return LocalTime()


def parse_visit_gap(text: str) -> float:
    if (seconds := parse_duration(text)) > DAY_S:
        raise FedPromptError(f"The visit gap {text!r} is over a day. Give one such as 30min.")
    return seconds

"""The two settings that decide how a site counts. They stay in the gallery's file."""

from dataclasses import dataclass

from fedprompt.core.errors import FedPromptError
from fedprompt.identity.counting.local_time import LOCAL, LocalTime
from fedprompt.identity.database import Database
from fedprompt.identity.limits import parse_duration
from fedprompt.identity.links import LONGEST_WALK_S

DAY_S = 86_400.0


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
        LocalTime(str(database.setting("timezone") or LOCAL) if timezone is None else timezone),
        stored_gap_s if visit_gap is None else parse_visit_gap(visit_gap),
    )


def store_rules(database: Database, timezone: str | None, visit_gap: str | None) -> None:
    """None leaves a setting as it is."""
    with database.transaction():
        if timezone is not None:
            database.set("timezone", timezone)
        if visit_gap is not None:
            database.set("visit_gap_s", parse_visit_gap(visit_gap))


def parse_visit_gap(text: str) -> float:
    if (seconds := parse_duration(text)) > DAY_S:
        raise FedPromptError(f"The visit gap {text!r} is over a day. Give one such as 30min.")
    return seconds

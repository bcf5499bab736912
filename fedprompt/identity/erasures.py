"""What comes of forgetting someone. Plain data, which may go as JSON."""

from dataclasses import dataclass
from typing import Literal

OutputKind = Literal["events", "receiver", "video", "crops", "backup"]
Audience = Literal["lines", "receivers"]  # those of events: files and stdout, or the outbox


@dataclass(frozen=True)
class Erased:
    """The answer to forgetting someone."""

    person: int
    """The number that they had."""
    sightings: int
    """How many were erased."""
    erased: list[str]
    """What is gone, a phrase for each place."""
    beyond_reach: list[str]
    """What may still show or name them, likewise."""
    awaited: list[str]
    """The devices of a site that have yet to confirm it."""

"""What a search answers with. Plain data, which may go as JSON."""

from dataclasses import dataclass

from fedprompt.protocol.tracks import Person


@dataclass(frozen=True)
class Match:
    """A person, by their closest sighting."""

    person: Person
    """Who it may be."""
    similarity: float
    """0 for a typical stranger, 1 for the same picture."""
    device: str | None
    """That of the closest sighting, or None for this one."""
    camera: str | None
    """None for an enrolment."""
    seen_at: float
    """In seconds since 1970."""
    probability: float = 0.0
    """Of being this person, rather than another or a stranger."""


@dataclass(frozen=True)
class Found:
    """The answer to a search."""

    match: Match | None
    """None means unknown."""
    candidates: list[Match]
    """The closest people, whether or not they reach the threshold."""
    threshold: float
    """The similarity at which the odds are even."""

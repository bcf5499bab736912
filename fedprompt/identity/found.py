"""What a search answers with. Plain data, which may go as JSON."""

from dataclasses import dataclass

from fedprompt.protocol.tracks import Person


@dataclass(frozen=True)
class Match:
    """A person, by their closest sighting."""

    person: Person
    """Who it may be."""
    similarity: float
    """0 for a typical stranger, 1 for the same crop."""
    device: str | None
    """Always None. A site's cameras are named DEVICE/CAMERA."""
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
    """Whom it shows, with a probability of 0.98 or more. None means that nobody is sure."""
    candidates: list[Match]
    """The likeliest people, in order, however unlikely they are."""
    threshold: float
    """The similarity that the likeliest person needed, at the least, to be the match."""
    possible: Match | None
    """Without a match, the likeliest person, if their probability is 0.1 or more."""

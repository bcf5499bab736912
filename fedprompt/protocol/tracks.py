"""What a device tells the identity service of its tracks, and what it is answered."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Person:
    """One identity in a gallery."""

    number: int
    """Theirs in this gallery, and never used again."""
    fleet_id: str
    """The same on devices that share sightings."""
    name: str | None
    """None until they are given one."""

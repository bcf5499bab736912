"""How many are there now, with nobody's identity."""

from dataclasses import dataclass

PRESENT_FOR_S = 60.0  # after someone was last seen; a track that goes on is told of every 30 s


@dataclass(frozen=True, kw_only=True)
class Occupancy:
    """The people whom a site has just seen, each counted once however many cameras saw them."""

    people: int
    zones: dict[tuple[str, str], int]  # by camera and name, without the empty ones

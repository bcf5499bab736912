"""Matching by looks alone: for a picture, and for tracks in a gallery that has a threshold."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fedprompt.identity.database import Database
from fedprompt.identity.index import EmbeddingIndex
from fedprompt.identity.looks import Looks
from fedprompt.identity.sightings import Stored
from fedprompt.identity.similarity import cosine_at, similarity
from fedprompt.protocol.tracks import Person

_SIGHTINGS_COMPARED = 256
_UNSEEN = 20  # sightings' worth of strangers, whom even an empty gallery may be asked about
_TRIED = np.linspace(0, 1, 201)  # similarities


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
    """The gallery's, or else the similarity at which the odds are even."""


def search(
    database: Database,
    index: EmbeddingIndex,
    looks: Looks,
    vector: np.ndarray,
    threshold: float | None,
    excluded: Collection[int] = (),
) -> Found:
    """The vector is standardised. `excluded` holds people's numbers."""
    nearest = index.table.nearest(vector, _SIGHTINGS_COMPARED)
    stored = database.kept(nearest)
    closest: dict[int, Stored] = {}
    for key in nearest:
        if (seen := stored.get(key)) and seen.person.number not in excluded:
            closest.setdefault(seen.person.number, seen)

    def log_odds(similarities: np.ndarray) -> np.ndarray:
        """Beforehand, someone known is about as likely as a stranger."""
        return looks.log_ratio(similarities, 0, 1.0) - np.log(len(index) + _UNSEEN)

    cosines = np.array([nearest[seen.key] for seen in closest.values()])
    odds = log_odds(similarity(cosines, looks.strangers_cosine))
    chances = np.exp(odds - np.logaddexp.reduce(np.append(odds, 0)))
    candidates = [
        Match(seen.person, index.similarity(cosine), seen.device, seen.camera, seen.end, chance)
        for seen, cosine, chance in zip(
            closest.values(), cosines.tolist(), chances.tolist(), strict=True
        )
    ]
    if threshold is None:
        even = float(np.interp(0, log_odds(_TRIED), _TRIED))
        threshold = index.similarity(cosine_at(even, looks.strangers_cosine))
    reached = [match for match in candidates if match.similarity >= threshold]
    return Found(_agreed(reached), candidates, threshold)


def _agreed(matches: list[Match]) -> Match | None:
    """The best. If devices gave one person two ids before they met, all move to the smaller."""
    if not matches or matches[0].person.name:
        return matches[0] if matches else None
    best_of_each = {match.device: match for match in reversed(matches)}
    return min(best_of_each.values(), key=lambda match: match.person.fleet_id)

"""Finding whom a picture shows. It has no time, so only its appearance counts."""

import numpy as np

from fedprompt.identity.found import Found, Match
from fedprompt.identity.linking.index import EmbeddingIndex
from fedprompt.identity.matching.appearance import Appearance, reliability_of, score_of, weight_of
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import FIRST_CROPS

_SIGHTINGS_COMPARED = 256
_UNSEEN = 20  # sightings' worth of strangers, whom even an empty gallery may be asked about
_TRIED = np.linspace(0, 1, 201)  # similarities
_RELIABILITY = reliability_of(weight_of(FIRST_CROPS), weight_of(FIRST_CROPS))


def search(
    database: Database, index: EmbeddingIndex, appearance: Appearance, vector: np.ndarray
) -> Found:
    """Rank the people nearest to a standardised vector."""
    nearest = index.table.nearest(vector, _SIGHTINGS_COMPARED)
    stored = database.kept(nearest)
    closest: dict[int, SightingRecord] = {}
    for key in nearest:
        if seen := stored.get(key):
            closest.setdefault(seen.person.number, seen)

    def log_odds(similarities: np.ndarray) -> np.ndarray:
        """Beforehand, someone known is about as likely as a stranger."""
        return appearance.log_ratio(score_of(similarities), 0, _RELIABILITY) - np.log(
            len(index) + _UNSEEN
        )

    similarities = appearance.similarity(np.array([nearest[s.key] for s in closest.values()]))
    odds = log_odds(similarities)
    chances = np.exp(odds - np.logaddexp.reduce(np.append(odds, 0)))
    candidates = [
        Match(seen.person, similarity, seen.device, seen.camera, seen.end, chance)
        for seen, similarity, chance in zip(
            closest.values(), similarities.tolist(), chances.tolist(), strict=True
        )
    ]
    threshold = float(np.interp(0, log_odds(_TRIED), _TRIED))
    reached = [match for match in candidates if match.similarity >= threshold]
    return Found(_agreed(reached), candidates, threshold)


def _agreed(matches: list[Match]) -> Match | None:
    """The best. If devices gave one person two ids before they met, all move to the smaller."""
    if not matches or matches[0].person.name:
        return matches[0] if matches else None
    best_of_each = {match.device: match for match in reversed(matches)}
    return min(best_of_each.values(), key=lambda match: match.person.fleet_id)

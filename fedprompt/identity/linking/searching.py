"""Finding whom a picture shows. It has no time, so only its appearance counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedprompt.core.vectors import logistic, softmax
from fedprompt.identity.found import Found, Match
from fedprompt.identity.linking.cohorts import cohort_of, cohort_of_pictures
from fedprompt.identity.linking.index import EmbeddingIndex
from fedprompt.identity.linking.naming import references_of, sum_of
from fedprompt.identity.matching.appearance import Appearance
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store import namings
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import SURE, Person

_SIGHTINGS_COMPARED = 256
_LEAST_CANDIDATES = 12
_POSSIBLE = 0.1  # a probability
_SHARE_PER_LEAD = 1.3  # in log odds, between two candidates
_ONE_OF_MANY = 0.9  # that a track is of the same person as the others that it was linked with


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A person, as the vectors that a picture is compared with."""

    closest: SightingRecord
    cosine: float  # to that
    vectors: np.ndarray
    trust: np.ndarray  # the probability that each does show them


def search(
    database: Database,
    index: EmbeddingIndex,
    appearance: Appearance,
    vectors: Sequence[np.ndarray],
    limit: int,
) -> list[Found]:
    """Say whom each standardised vector shows. They are of different people, as in one photo."""
    count = max(limit, _LEAST_CANDIDATES)
    answers = [_ranked(database, index, appearance, vector, count) for vector in vectors]
    rankings = _as_different_people([matches for matches, _ in answers])
    likeliest: dict[Person, Match] = {}
    for match in sorted((own[0] for own in rankings if own), key=lambda own: own.probability):
        likeliest[match.person] = match
    found = []
    for matches, (_, threshold) in zip(rankings, answers, strict=True):
        best = matches[0] if matches and likeliest[matches[0].person] is matches[0] else None
        probability = best.probability if best else 0
        sure = best if probability >= SURE else None
        possible = best if _POSSIBLE <= probability < SURE else None
        found.append(Found(sure, matches[:limit], threshold, possible))
    return found


def _ranked(
    database: Database,
    index: EmbeddingIndex,
    appearance: Appearance,
    vector: np.ndarray,
    count: int,
) -> tuple[list[Match], float]:
    """Rank the nearest people. Also give the similarity at which the first would be sure.

    The first one's lead gives the probability that it is any of them, and that is shared out.
    """
    if not (candidates := _candidates(database, index, vector, count)):
        return [], 1.0
    first = max(candidates, key=lambda one: (one.vectors @ vector).max())
    person = first.closest.person
    nearest = first.vectors[[(first.vectors @ vector).argmax()]]
    cohort = cohort_of(database, index, {person.number}, np.vstack([vector, nearest]))
    leads = cohort.leads(vector[None], np.vstack([one.vectors for one in candidates]))
    lead, log_odds = leads.lead[0], leads.of_a_picture()[0]
    needed = leads.cosine_to_be_sure()[0]
    known = logistic(log_odds)
    if first.closest.camera is None:
        among = cohort_of_pictures(database, index, person).leads(vector[None], nearest)
        known = np.minimum(known, logistic(among.of_a_picture().item()))
        needed = np.maximum(needed, among.cosine_to_be_sure().item())

    firsts = np.cumsum([0] + [len(one.vectors) for one in candidates[:-1]])
    trusted = np.maximum.reduceat(known * np.hstack([one.trust for one in candidates]), firsts)
    chances = trusted * softmax(_SHARE_PER_LEAD * np.maximum.reduceat(lead, firsts))
    matches = [
        Match(seen.person, appearance.similarity(one.cosine), None, seen.camera, seen.end, chance)
        for one, chance in zip(candidates, chances.tolist(), strict=True)
        for seen in [one.closest]
    ]
    threshold = appearance.similarity(float(np.minimum.reduceat(needed, firsts)[chances.argmax()]))
    return matches, threshold


def _candidates(
    database: Database, index: EmbeddingIndex, vector: np.ndarray, count: int
) -> list[_Candidate]:
    nearest = index.table.nearest(vector, _SIGHTINGS_COMPARED)
    stored = database.kept(nearest)
    closest: dict[Person, SightingRecord] = {}
    for key in nearest:
        if (seen := stored.get(key)) and len(closest) < count:
            closest.setdefault(seen.person, seen)
    return [_candidate(database, index, seen, nearest[seen.key]) for seen in closest.values()]


def _candidate(
    database: Database, index: EmbeddingIndex, closest: SightingRecord, cosine: float
) -> _Candidate:
    """A track may have been linked by mistake, so it is less sure to be them than their sum is."""
    theirs = [seen for seen in database.kept_of(closest.person) if seen.key in index.table]
    if closest.person.name:
        probabilities = namings.probabilities(database, theirs)
        sure = [seen for seen in theirs if probabilities[seen.key] >= SURE]
        vectors = references_of(index, sure)
        trust = probabilities[closest.key]
    else:
        vectors = sum_of(index, theirs)[None]
        trust = 1.0 if closest.is_confirmed else _ONE_OF_MANY
    return _Candidate(
        closest,
        cosine,
        np.vstack([vectors, index.table.get([closest.key])]),
        np.append(np.ones(len(vectors)), trust),
    )


def _as_different_people(rankings: Sequence[list[Match]]) -> list[list[Match]]:
    """Lower the probabilities of anyone whom several pictures claim, and put each list in order."""
    claims: dict[Person, float] = {}
    for matches in rankings:
        for match in matches:
            claims[match.person] = claims.get(match.person, 0) + _odds(match)
    lowered = [
        [replace(one, probability=_odds(one) / (1 + claims[one.person])) for one in matches]
        for matches in rankings
    ]
    return [sorted(matches, key=lambda match: -match.probability) for matches in lowered]


def _odds(match: Match) -> float:
    return match.probability / max(1 - match.probability, 1e-9)

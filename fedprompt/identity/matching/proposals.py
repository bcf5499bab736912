"""The ways in which one person could be regrouped, and what each would gain."""

from dataclasses import dataclass

import numpy as np

from fedprompt.identity.matching.evidence import Neighbourhood, Rows
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.protocol.tracks import Person

_INERTIA = 0.5  # in log odds, so that a close call does not go back and forth
_BEYOND_DOUBT = 8.0
_MAX_MOVES = 6  # of one sighting, should two devices disagree for good
_ODD_ONES = 3
_RIVALS_OF_A_PART = 3


@dataclass(frozen=True)
class Proposal:
    """Some of a person's sightings go to another, or to someone new."""

    gain: float
    part: list[SightingRecord] | None  # None for the whole person
    to: Person | None


def proposals(around: Neighbourhood) -> list[Proposal]:
    """The best first, whether they gain or not."""
    evidence = around.evidence
    found = [
        Proposal(evidence.margin(around.own, rows), None, rival)
        for rival, rows in around.rivals.items()
    ]
    for part in _parts(around):
        tracks = [evidence.tracks[row] for row in part]
        if not all(map(_may_leave, tracks)):
            continue
        rest = [row for row in around.own if row not in part]
        staying = evidence.margin(part, rest) + _INERTIA
        found.append(Proposal(-staying, tracks, None))
        if staying < _BEYOND_DOUBT:
            for rival, rows in list(around.rivals.items())[:_RIVALS_OF_A_PART]:
                gain = evidence.margin(part, rows) - max(staying, 0)
                found.append(Proposal(gain, tracks, rival))
    return sorted(found, key=lambda one: -one.gain)


def _may_leave(track: SightingRecord) -> bool:
    return track.device is None and not track.is_confirmed and track.moves < _MAX_MOVES


def _parts(around: Neighbourhood) -> list[Rows]:
    """The tracks least like the rest, each alone, and the two halves of the widest rift."""
    count = len(around.own)
    if count < 2:
        return []
    alike = around.evidence.similarities[:count, :count]
    # In a tie the later one leaves, so that the number stays with whom it was given to.
    oddest = np.lexsort((-np.arange(count), (alike.sum(1) - alike.diagonal()).round(5)))
    parts = [[row] for row in oddest[:_ODD_ONES].tolist()]
    first, second = np.unravel_index(alike.argmin(), alike.shape)
    side = alike[first] > alike[second]
    for _ in range(2):
        if side.any() and not side.all():
            side = alike[side].mean(0) > alike[~side].mean(0)
    if 1 < side.sum() < count - 1:
        later = side != side[0]
        parts += [np.flatnonzero(half).tolist() for half in (later, ~later)]
    return parts

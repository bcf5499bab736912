"""Scoring prompts with no labels, on people whom the gallery has settled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import cast

import numpy as np

from fedprompt.core.progress import Cancelled
from fedprompt.core.seeding import stable_hash
from fedprompt.core.standardising import standardised_by_camera
from fedprompt.core.vectors import unit
from fedprompt.data.tracks import SettledPerson, Track, TrackCrop
from fedprompt.edge_runtime.crops.embedding import spread
from fedprompt.edge_runtime.federation.validation import Evidence, Validator
from fedprompt.edge_runtime.inference.bulk import run_readable
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.inference.runner import Runner

_MIN_PEOPLE = 8
_MAX_PEOPLE = 160
_MIN_STRANGERS = 32
_CAMERAS_EACH = 3
_CROPS_A_TRACK = 2
_RIVAL_SPREADS = 2.5  # where the most alike of about 100 strangers lies
_LEAST_SPREAD = 1e-3


@dataclass(frozen=True)
class Views:
    """One person as each of a few cameras saw them."""

    crops: Sequence[Sequence[TrackCrop]]
    is_scored: bool = True  # otherwise they only stand in as a stranger


def validator_of_people(
    held_out: Sequence[SettledPerson], others: Sequence[SettledPerson]
) -> Validator | None:
    """Held-out people must be found across cameras. None if there are too few people.

    Until two cameras have seen enough of them, a restyled crop stands in for the second camera,
    and a very small site makes do with people who are tuned on. That can only show harm.
    """
    tracks = [track for person in (*held_out, *others) for track in person]
    sample = stable_hash(*(track.key for track in tracks), len(held_out), len(others))
    across = [views for person in held_out if len(views := _by_camera(person)) > 1]
    if len(across) >= _MIN_PEOPLE:
        scored = [Views(views) for views in across[:_MAX_PEOPLE]]
        missing = max(_MIN_STRANGERS - len(scored), 0)
        strangers = [Views(_by_camera(person), is_scored=False) for person in others[:missing]]
        evidence: Evidence = "few tracks" if missing else "tracks"
        return Validator(partial(_scores, scored + strangers), evidence, sample)
    people = held_out if len(held_out) >= _MIN_PEOPLE else [*held_out, *others]
    restyled = [Views(_restyled(person)) for person in people[:_MAX_PEOPLE]]
    if len(restyled) < _MIN_PEOPLE:
        return None
    return Validator(partial(_scores, restyled), "stand-ins", sample)


def match_scores(vectors: np.ndarray, people: np.ndarray, cameras: np.ndarray) -> dict[int, float]:
    """For each person on two cameras, about how often in 100 they are found among 100 strangers.

    It is taken from how far their similarity stands above the strangers'. Ranks would jump, and
    be at their ceiling among so few.
    """
    standardised = standardised_by_camera(vectors, cameras)
    cosines = standardised @ standardised.T
    across = cameras[:, None] != cameras
    same = people[:, None] == people
    if not (strangers := cosines[across & ~same]).size:
        return {}
    leads = (cosines - strangers.mean()) / max(strangers.std(), _LEAST_SPREAD)
    found = NormalDist(_RIVAL_SPREADS).cdf
    scores = {}
    for person in np.unique(people).tolist():
        if (own := leads[across & same & (people == person)]).size:
            scores[person] = 100 * float(np.mean([found(lead) for lead in own.tolist()]))
    return scores


def embed_views(
    embedder: Embedder, views: Sequence[Sequence[TrackCrop]], cancelled: Cancelled
) -> tuple[list[int], np.ndarray]:
    """Which views have a crop that can still be read, and the mean vector of each of those."""
    crops = [crop for view in views for crop in view]
    owners = np.repeat(np.arange(len(views)), [len(view) for view in views])
    vectors, readable = run_readable(embedder, crops, TrackCrop.open, cancelled)
    kept = np.unique(owners[readable]).tolist()
    means = [vectors[readable & (owners == view)].mean(0) for view in kept]
    return kept, unit(np.reshape(means, (len(kept), embedder.width)))


def _scores(people: Sequence[Views], model: Runner, cancelled: Cancelled) -> np.ndarray:
    views = [(row, view) for row, person in enumerate(people) for view in person.crops]
    kept, means = embed_views(cast(Embedder, model), [view for _, view in views], cancelled)
    scores = {}  # a person who has been deleted meanwhile scores 0
    if kept:
        rows = np.array([views[view][0] for view in kept])
        scores = match_scores(means, rows, np.array([views[view][1][0].viewpoint for view in kept]))
    return np.array([scores.get(row, 0.0) for row, person in enumerate(people) if person.is_scored])


def _by_camera(person: SettledPerson) -> list[list[TrackCrop]]:
    """Each camera's newest track. The surest would favour the prompts that found it."""
    newest = {track.camera: track for track in person if track.crops}
    return [crops_of(track) for track in list(newest.values())[:_CAMERAS_EACH]]


def crops_of(track: Track) -> list[TrackCrop]:
    return [TrackCrop(load, "", track.camera) for load in spread(track.crops, _CROPS_A_TRACK)]


def _restyled(person: SettledPerson) -> list[list[TrackCrop]]:
    track = next(track for track in person if track.crops)
    last = TrackCrop(track.crops[-1], "", "", style=stable_hash("check", track.key))
    return [[TrackCrop(track.crops[0], "", "")], [last]]

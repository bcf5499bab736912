"""How often a threshold takes a stranger for someone, or misses someone who is known."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.standardising import standardised_by_camera
from fedprompt.core.vectors import unit
from fedprompt.data.checks import check_scorable
from fedprompt.data.crops import Crop, Dataset, by_person
from fedprompt.edge_runtime.inference.bulk import run_readable
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.identity.limits import FIRST_CROPS, PEOPLE_TO_STANDARDISE
from fedprompt.identity.similarity import mean_cosine, similarity

_MAX_PEOPLE, _DRAWS = 1000, 20


@dataclass(frozen=True)
class Rates:
    threshold: float
    false_matches: float  # the percentage of strangers who are taken for someone
    misses: float  # of people whom another camera saw, those who do not get their own id


class Trials:
    """One person's crops from one camera are a track. Each is searched among `people` others."""

    def __init__(self, embedder: Embedder, data: Dataset, people: int) -> None:
        check_scorable(data)
        if not data.names_cameras:
            raise FedPromptError(f"{data.root} names no cameras. Lay it out as PERSON/CAMERA/FILE.")
        vectors, who, cameras = _tracks(embedder, data)
        self.people = min(people, int(who.max()))
        if not self.people:
            raise FedPromptError(f"{data.root} holds out one person only. Raise --holdout.")
        if self.people >= PEOPLE_TO_STANDARDISE:
            vectors = standardised_by_camera(vectors, cameras)
        views = [vectors[cameras == camera] for camera in np.unique(cameras)]
        strangers = [mean_cosine(own) for own in views if len(own) > 1] or [mean_cosine(vectors)]
        alike = similarity(vectors @ vectors.T, float(np.mean(strangers)))

        is_own = who[:, None] == who
        own = np.where(is_own & (cameras[:, None] != cameras), alike, -np.inf).max(1)
        rng, closest = seeded_rng("calibration"), []
        for _ in range(_DRAWS):
            turn = rng.permutation(who.max() + 1)[who]
            is_in = turn < (self.people + (turn < self.people))[:, None]  # one more for its own
            closest.append(np.where(is_in & ~is_own, alike, -np.inf).max(1))
        self._closest_other, self._own = np.concatenate(closest), np.tile(own, _DRAWS)

    def for_false_matches(self, percent: float) -> Rates:
        least = np.quantile(self._closest_other, 1 - percent / 100, method="higher")
        return self.at(min(max(math.floor(1000 * least) + 1, 1), 1000) / 1000)

    def at(self, threshold: float) -> Rates:
        is_found = (self._own >= threshold) & (self._own > self._closest_other)
        return Rates(
            threshold,
            100 * float(np.mean(self._closest_other >= threshold)),
            100 * float(np.mean(~is_found[np.isfinite(self._own)])),
        )


def _tracks(embedder: Embedder, data: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each one's vector, and the numbers of its person and its camera."""
    tracks: dict[tuple[str, str], list[Crop]] = defaultdict(list)
    for own in list(by_person(data.test).values())[:_MAX_PEOPLE]:
        for crop in own:
            tracks[crop.person, crop.viewpoint].append(crop)
    crops = [crop for own in tracks.values() for crop in own[:FIRST_CROPS]]
    totals: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(embedder.width))
    for crop, vector, is_read in zip(crops, *run_readable(embedder, crops, Crop.open), strict=True):
        if is_read:
            totals[crop.person, crop.viewpoint] += vector
    who, cameras = (np.unique(names, return_inverse=True)[1] for names in zip(*totals, strict=True))
    return unit(np.stack(list(totals.values()))).astype(np.float32), who, cameras

"""Scoring prompts quickly, on a fixed sample of a device's held-out data."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias, cast

import numpy as np

from fedprompt.core.bundle import Bundle
from fedprompt.core.errors import FedPromptError
from fedprompt.core.metrics import Embedded, average_precisions, match_ranks
from fedprompt.core.progress import Cancelled
from fedprompt.core.seeding import stable_hash
from fedprompt.data.checks import check_scorable
from fedprompt.data.classes import ClassData, Example, among
from fedprompt.data.crops import Crop, Crops, Dataset, Trial, by_person
from fedprompt.data.tracks import Track, TrackCrop
from fedprompt.edge_runtime.inference.bulk import run_readable
from fedprompt.edge_runtime.inference.classifier import Classifier
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.inference.scoring import EmbeddedCrops, correctness

# Scores a model, in percent for each query.
Validator: TypeAlias = Callable[[Runner, Cancelled], np.ndarray]
# Gives the validator for now, since a device's data may change, or be lacking.
ValidatorSource: TypeAlias = Callable[[], Validator | None]

_PEOPLE = 48
_CROPS_EACH = 4
_EXAMPLES = 256
_MIN_TRACKS = 8


def validator_for(bundle: Bundle, data: Dataset | ClassData) -> Validator | None:
    """None if too little is held out."""
    if isinstance(data, ClassData):
        held_out = among(bundle.spec.classes, data.test, data.root)
        examples = sorted(held_out, key=lambda e: stable_hash(e.label, e.path.name))[:_EXAMPLES]
        return partial(_accuracies, examples) if examples else None
    people = {crop.person for trial in data.trials for crop in trial.query}
    sampled = set(sorted(people, key=partial(stable_hash, "check"))[:_PEOPLE])
    trials = [
        Trial(_sample_crops(t.query, sampled), _sample_crops(t.gallery, sampled))
        for t in data.trials
    ]
    sample = replace(data, trials=trials)
    try:
        check_scorable(sample)
    except FedPromptError:
        return None
    return partial(_average_precisions, sample)


def validator_of_tracks(tracks: Sequence[Track]) -> Validator | None:
    """Needs no labels: each track, of a different person, must find its own restyled last crop."""
    return partial(_reciprocal_ranks, tracks[:_PEOPLE]) if len(tracks) >= _MIN_TRACKS else None


def _reciprocal_ranks(tracks: Sequence[Track], model: Runner, cancelled: Cancelled) -> np.ndarray:
    """Each track's first crop and its restyled last one query the other side, in turn."""
    crops = [
        TrackCrop(track.crops[end], "", track.camera, stable_hash(track.key, end) if end else None)
        for end in (0, -1)
        for track in tracks
    ]
    vectors, readable = run_readable(cast(Embedder, model), crops, TrackCrop.open, cancelled)
    people = np.flatnonzero(readable.reshape(2, -1).all(0))
    first, last = (
        Embedded(vectors=side[people], people=people, cameras=np.full(len(people), camera))
        for camera, side in enumerate(np.split(vectors, 2))
    )
    scores = np.zeros((2, len(tracks)))  # which stay 0 for a track that is deleted meanwhile
    ranks = match_ranks(first, last) + match_ranks(last, first)
    scores[:, people] = average_precisions(ranks).reshape(2, -1)
    return 100 * scores.ravel()


def _sample_crops(crops: Crops, people: set[str]) -> list[Crop]:
    """A few crops of each of these people, from as many cameras as possible."""
    kept = []
    for own in by_person(crop for crop in crops if crop.person in people).values():
        seen = Counter[str]()
        turns = {}  # each crop's place among those of its camera
        for crop in own:
            seen[crop.viewpoint] += 1
            turns[crop] = seen[crop.viewpoint]
        kept += sorted(own, key=turns.__getitem__)[:_CROPS_EACH]
    return kept


def _average_precisions(sample: Dataset, model: Runner, cancelled: Cancelled) -> np.ndarray:
    ranks = EmbeddedCrops(cast(Embedder, model), sample, cancelled).ranks()
    return 100 * average_precisions(ranks)


def _accuracies(examples: list[Example], model: Runner, cancelled: Cancelled) -> np.ndarray:
    return 100.0 * correctness(cast(Classifier, model), examples, cancelled)

"""Scoring prompts quickly, on a fixed sample of a device's held-out data."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, TypeAlias, cast

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.metrics import average_precisions
from fedprompt.core.progress import Cancelled
from fedprompt.core.seeding import stable_hash
from fedprompt.data.checks import check_scorable
from fedprompt.data.classes import ClassData, Example, among
from fedprompt.data.crops import Crop, Crops, Dataset, Trial, by_person
from fedprompt.edge_runtime.inference.classifier import Classifier
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.inference.tasks import EmbeddedCrops, correctness
from fedprompt.formats.bundle import Bundle

# What a score rests on. Stand-ins, such as restyled crops, can show harm but never a gain.
Evidence: TypeAlias = Literal["labels", "tracks", "few tracks", "stand-ins"]


@dataclass(frozen=True)
class Validator:
    """Scores a model, in percent for each query. The scores of equal validators compare."""

    scores: Callable[[Runner, Cancelled], np.ndarray] = field(compare=False)
    evidence: Evidence = "labels"
    sample: Hashable = None  # names the queries, where they can change

    def __call__(self, model: Runner, cancelled: Cancelled) -> np.ndarray:
        return self.scores(model, cancelled)


# Gives the validator for now, since a device's data may change, or be lacking.
ValidatorSource: TypeAlias = Callable[[], Validator | None]

_PEOPLE = 48
_CROPS_EACH = 4
_EXAMPLES = 256


def validator_for(bundle: Bundle, data: Dataset | ClassData) -> Validator | None:
    """Make a validator from a sample of the held-out data. None if too little is held out."""
    if isinstance(data, ClassData):
        held_out = among(bundle.spec.classes, data.test, data.root)
        examples = sorted(held_out, key=lambda e: stable_hash(e.label, e.path.name))[:_EXAMPLES]
        return Validator(partial(_accuracies, examples)) if examples else None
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
    return Validator(partial(_average_precisions, sample))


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

"""Scoring prompts quickly, on a fixed sample of a device's held-out data."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from fedprompt.core.bundle import Bundle
from fedprompt.core.errors import FedPromptError
from fedprompt.core.metrics import average_precisions
from fedprompt.core.progress import Cancelled
from fedprompt.core.seeding import stable_hash
from fedprompt.data.checks import check_scorable
from fedprompt.data.classes import ClassData, Example, among
from fedprompt.data.crops import Crop, Crops, Dataset, Trial, by_person
from fedprompt.edge_runtime.classifier import Classifier
from fedprompt.edge_runtime.embedder import Embedder
from fedprompt.edge_runtime.rollout import Judge
from fedprompt.edge_runtime.runner import Runner
from fedprompt.edge_runtime.scoring import EmbeddedCrops, correctness

_PEOPLE, _CROPS_EACH, _EXAMPLES = 48, 4, 256


def judge_for(bundle: Bundle, data: Dataset | ClassData) -> Judge | None:
    """None if too little is held out."""
    if isinstance(data, ClassData):
        held_out = among(bundle.spec.classes, data.test, data.root)
        examples = sorted(held_out, key=lambda e: stable_hash(e.label, e.path.name))[:_EXAMPLES]
        return partial(_accuracies, examples) if examples else None
    people = {crop.person for trial in data.trials for crop in trial.query}
    sampled = set(sorted(people, key=partial(stable_hash, "check"))[:_PEOPLE])
    trials = [Trial(_few(t.query, sampled), _few(t.gallery, sampled)) for t in data.trials]
    sample = replace(data, trials=trials)
    try:
        check_scorable(sample)
    except FedPromptError:
        return None
    return partial(_precisions, sample)


def _few(crops: Crops, people: set[str]) -> list[Crop]:
    """Of each of these people, from as many cameras as possible."""
    kept = []
    for own in by_person(crop for crop in crops if crop.person in people).values():
        seen, turns = Counter[str](), {}
        for crop in own:
            seen[crop.viewpoint] += 1
            turns[crop] = seen[crop.viewpoint]
        kept += sorted(own, key=turns.__getitem__)[:_CROPS_EACH]
    return kept


def _precisions(sample: Dataset, model: Runner, cancelled: Cancelled) -> np.ndarray:
    ranks = EmbeddedCrops(cast(Embedder, model), sample, cancelled).ranks()
    return 100 * average_precisions(ranks)


def _accuracies(examples: list[Example], model: Runner, cancelled: Cancelled) -> np.ndarray:
    return 100.0 * correctness(cast(Classifier, model), examples, cancelled)

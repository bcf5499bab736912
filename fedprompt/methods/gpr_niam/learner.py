"""Tuning the isolated prompt: on a device's features, then on the fleet's prototypes.

Prototypes are what a device sends in place of its image features.
"""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fedprompt.core.progress import with_progress
from fedprompt.core.seeding import shuffled_batches
from fedprompt.core.vectors import unit
from fedprompt.formats.prompts import PROTOTYPE_CLASSES, PROTOTYPES
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import AggregationContext, Batch, Start
from fedprompt.methods.classifying.base import PRIOR
from fedprompt.methods.classifying.clip import TEXT_PROMPTS, ClipMethod
from fedprompt.methods.classifying.learner import TextPromptLearner
from fedprompt.methods.gpr_niam.settings import GprOptions, GprTuning
from fedprompt.model.towers import Towers

_SMALL_CLASS = 10  # several mixtures of so few images would come close to giving them away
_NOISE = 0.01


class GprLearner(TextPromptLearner):
    """The softmax spans only the classes that the device holds."""

    def __init__(
        self,
        method: ClipMethod,
        towers: Towers,
        options: GprOptions,
        tuning: GprTuning,
        start: Start,
    ) -> None:
        held = np.flatnonzero(start.local_state[PRIOR])
        classes = [start.names[index] for index in held.tolist()]
        super().__init__(method, towers, options, tuning, classes=classes, sent=start.tensors)
        self._held, self._options, self._tuning = towers.tensor(held), options, tuning
        self._rng = start.rng

    def survey(self, batches: Iterable[Batch]) -> None:
        features, labels = zip(*((batch.inputs, batch.labels) for batch in batches), strict=True)
        kept = slice(None if self._options.refinement_epochs else 0)  # sent only to be used
        self._prototypes = make_prototypes(
            torch.cat(features).numpy(force=True)[kept],
            torch.cat(labels).numpy(force=True)[kept],
            per_class=self._options.prototypes_per_class,
            min_class_size=self._tuning.min_class_size,
            rng=self._rng,
        )

    def loss(self, batch: Batch) -> Tensor:
        among_held = torch.searchsorted(self._held, batch.labels)
        return F.cross_entropy(self.logits(batch.inputs), among_held)

    def upload(self) -> Tensors:
        return super().upload() | self._prototypes


class _Refiner(TextPromptLearner):
    def logits(self, inputs: Tensor) -> Tensor:
        """Prototypes are means of unit vectors, and are used without being made unit again."""
        return self.scale * inputs @ self.class_vectors(self.sent[TEXT_PROMPTS]).T


def refine(
    method: ClipMethod, options: GprOptions, context: AggregationContext, averaged: Tensors
) -> Tensors:
    """Train the averaged prompt on all devices' prototypes, as if they were image features."""
    pooled = [(u.tensors[PROTOTYPES], u.tensors[PROTOTYPE_CLASSES]) for u in context.updates()]
    prototypes, labels = (np.concatenate(part) for part in zip(*pooled, strict=True))
    present, labels = np.unique(labels, return_inverse=True)
    if len(present) < 2:
        return averaged
    towers, classes = context.towers(), [context.spec.classes[index] for index in present]
    tuning = GprTuning(
        epochs=options.refinement_epochs, learning_rate=options.refinement_learning_rate, momentum=0
    )
    learner = _Refiner(method, towers, options, tuning, classes=classes, sent=averaged)
    batches = shuffled_batches(len(labels), tuning.batch_size, context.rng)
    steps = range(tuning.step_count(len(labels)))
    for _ in with_progress(steps, "Refining the prompt, steps done", context.cancelled):
        rows = next(batches)
        targets = towers.tensor(labels[rows])
        learner.step(Batch(inputs=towers.tensor(prototypes[rows]), labels=targets))
    return learner.upload()


def make_prototypes(
    features: np.ndarray,
    labels: np.ndarray,
    *,
    per_class: int,
    min_class_size: int,
    rng: np.random.Generator,
) -> Tensors:
    """Randomly weighted means of each class's unit features."""
    rows, classes = [features[:0]], []
    for label in np.unique(labels):
        own = unit(features[labels == label])
        if len(own) < min_class_size:
            continue
        if len(own) <= _SMALL_CLASS:
            mean = own.mean(axis=0, keepdims=True)
            rows.append(rng.normal(mean, _NOISE * np.abs(mean)))
        else:
            weights = rng.random((per_class, len(own)))
            rows.append(weights / weights.sum(axis=1, keepdims=True) @ own)
        classes += [label] * len(rows[-1])
    return {
        PROTOTYPES: np.concatenate(rows).astype(np.float32),
        PROTOTYPE_CLASSES: np.array(classes, np.int32),
    }

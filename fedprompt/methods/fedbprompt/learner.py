"""One device's FedBPrompt tuning during one round. The baselines change its `objective`."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedprompt.core.seeding import stable_hash
from fedprompt.formats.tensorfile import Tensors, prefixed, under
from fedprompt.methods.base import Batch, Learner, Start
from fedprompt.methods.fedbprompt.losses import contrastive_loss, matches, normalised, reid_loss
from fedprompt.methods.fedbprompt.neck import NeckEstimate, neck_of
from fedprompt.methods.fedbprompt.proxies import joined_with_proxies
from fedprompt.methods.fedbprompt.settings import PromptOptions, Tuning
from fedprompt.methods.fedbprompt.trainee import Trainee
from fedprompt.model.towers import Towers

_SGD_MOMENTUM = 0.9
_CLASSIFIER, _CLASSIFIER_RATE_FACTOR = "classifier", 2  # as in the paper


class PromptLearner(Learner):
    def __init__(
        self, towers: Towers, options: PromptOptions, tuning: Tuning, start: Start
    ) -> None:
        self.towers, self.options, self.tuning, self.start = towers, options, tuning, start
        # A classifier's rows mean these people, so what was kept for others is not picked up.
        self._people = f"{stable_hash(*start.names):016x}/"
        self.kept = under(self._people, start.local_state)
        self.model, width = (
            Trainee(towers, options, start.tensors),
            towers.spec.architecture.embedding_width,
        )
        self.classifier: Tensor | None = None
        if tuning.loss == "ce_triplet":
            zeros = np.zeros((len(start.names), width), np.float32)
            self.classifier = towers.tensor(self.kept.get(_CLASSIFIER, zeros), trained=True)
        self._estimate, self._damping = None, None
        if neck := neck_of(start.tensors):
            self._estimate = NeckEstimate(options.neck, width)
            self._damping = towers.tensor(neck.damp(np.eye(width, dtype=np.float32)))

    def objective(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, and the shared model's features of the batch."""
        features = self.model.features(batch.inputs)
        return self.loss_of(features, batch), features

    def loss_of(self, features: Tensor, batch: Batch, *, trains_classifier: bool = True) -> Tensor:
        classifier = self.classifier
        if classifier is not None and not trains_classifier:
            classifier = classifier.detach()
        return reid_loss(self.for_loss(features), batch, classifier, self.tuning)

    def for_loss(self, features: Tensor) -> Tensor:
        """Through the neck, so that the prompts learn what it cannot do."""
        damped = features if self._damping is None else features @ self._damping
        return normalised(damped, self.tuning)

    def groups(self) -> list[dict[str, Any]]:
        classifier = [] if self.classifier is None else [self.classifier]
        rate = _CLASSIFIER_RATE_FACTOR * self.tuning.learning_rate
        return [*self.model.groups(self.tuning), {"params": classifier, "lr": rate}]

    def to_keep(self) -> Tensors:
        return {} if self.classifier is None else {_CLASSIFIER: self.classifier.numpy(force=True)}

    def step(self, batch: Batch) -> float:
        loss, features = self.objective(batch)
        if batch.proxies:
            features, batch = joined_with_proxies(features, batch, batch.proxies, self._damping)
            loss = loss + contrastive_loss(self.for_loss(features), batch, self.tuning.temperature)
        if self._estimate:
            self._estimate.add(features.numpy(force=True), matches(batch).numpy(force=True))
        if loss.requires_grad:  # else there is only the neck to learn
            self._optimiser.zero_grad()
            loss.backward()
            self._optimiser.step()
        return loss.item()

    def upload(self) -> Tensors:
        neck = self._estimate.tensors() if self._estimate else {}
        return self.start.tensors | self.model.arrays() | neck

    def local_state(self) -> Tensors:
        return prefixed(self._people, self.to_keep())

    @cached_property
    def _optimiser(self) -> torch.optim.Optimizer:
        tuning = self.tuning
        factor = 0.5 ** sum(number < self.start.round for number in tuning.halve_after)
        groups = [group | {"lr": factor * group["lr"]} for group in self.groups()]
        if tuning.optimiser == "sgd":
            return torch.optim.SGD(groups, momentum=_SGD_MOMENTUM, weight_decay=tuning.weight_decay)
        return torch.optim.Adam(groups, weight_decay=tuning.weight_decay)

"""Baselines with a second model, which never leaves its device."""

from functools import cached_property
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from fedprompt.formats.tensorfile import Tensors, prefixed, under
from fedprompt.methods.base import Batch
from fedprompt.methods.fedbprompt.learner import PromptLearner
from fedprompt.methods.fedbprompt.trainee import Trainee

_PRIVATE = "private/"
_DISTILLATION = 9


class WithPrivateModel(PromptLearner):
    @cached_property
    def is_first_round(self) -> bool:
        """Of this device, which may have joined late."""
        return not under(_PRIVATE, self.kept)

    @cached_property
    def private(self) -> Trainee:
        """In a device's first round it would only repeat the shared model, so it is that one."""
        if self.is_first_round:
            return self.model
        return Trainee(self.towers, self.options, self.start.tensors | under(_PRIVATE, self.kept))

    def groups(self) -> list[dict[str, Any]]:
        return super().groups() + ([] if self.is_first_round else self.private.groups(self.tuning))

    def to_keep(self) -> Tensors:
        return super().to_keep() | prefixed(_PRIVATE, self.private.arrays())

    def log_probabilities(self, features: Tensor, *, trains_classifier: bool = True) -> Tensor:
        """Of each person. Both models have one classifier, which the shared one alone trains."""
        assert self.classifier is not None
        classifier = self.classifier if trains_classifier else self.classifier.detach()
        return F.linear(self.for_loss(features), classifier).log_softmax(1)


class FedReid(WithPrivateModel):
    """Wu and Gong, AAAI 2021: a private expert teaches the shared model."""

    def objective(self, batch: Batch) -> tuple[Tensor, Tensor]:
        loss, features = super().objective(batch)
        if self.is_first_round:
            return loss, features
        expert = self.private.features(batch.inputs)
        loss += self.loss_of(expert, batch, trains_classifier=False)
        learnt, taught = self.log_probabilities(features), self.log_probabilities(expert).detach()
        gap = F.kl_div(learnt, taught, reduction="batchmean", log_target=True)
        return loss + _DISTILLATION * gap, features

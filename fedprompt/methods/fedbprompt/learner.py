"""One device's FedBPrompt tuning during one round."""

import torch
from torch import Tensor

from fedprompt.core.seeding import stable_hash
from fedprompt.core.tensorfile import Tensors
from fedprompt.methods.base import Batch, Learner, Start
from fedprompt.methods.fedbprompt.losses import reid_loss
from fedprompt.methods.fedbprompt.masks import attention_mask
from fedprompt.methods.fedbprompt.settings import PromptOptions, Tuning
from fedprompt.model.towers import Towers

_CLASSIFIER_RATE_FACTOR = 2  # as in the paper


class PromptLearner(Learner):
    def __init__(
        self,
        towers: Towers,
        options: PromptOptions,
        tuning: Tuning,
        start: Start,
    ) -> None:
        tensors, people = start.tensors, start.names
        architecture, device = towers.spec.architecture, towers.image.positions.device
        self._towers, self._tuning = towers, tuning
        self._bias = tensors["bias"]  # not tuned: that scored no better, and slows a step
        self._mask = torch.from_numpy(attention_mask(architecture, options, self._bias)).to(device)
        self._prompts = torch.tensor(tensors["prompts"], device=device, requires_grad=True)
        groups = [{"params": [self._prompts], "lr": tuning.learning_rate}]

        # Its rows mean these people, so a classifier kept for others is not picked up.
        self._classifier_name = f"classifier.{stable_hash(*people):016x}"
        self._classifier: Tensor | None = None
        if tuning.loss == "ce_triplet":
            kept = start.local_state.get(self._classifier_name)
            shape = (len(people), architecture.embedding_width)
            weights = torch.zeros(shape) if kept is None else torch.tensor(kept)
            self._classifier = weights.to(device).requires_grad_()
            rate = _CLASSIFIER_RATE_FACTOR * tuning.learning_rate
            groups.append({"params": [self._classifier], "lr": rate})
        self._optimiser = torch.optim.Adam(groups)

    def step(self, batch: Batch) -> float:
        towers = self._towers
        features = towers.features(towers.image, batch.inputs, self._prompts, self._mask)
        loss = reid_loss(features, batch, self._classifier, self._tuning)
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        return loss.item()

    def upload(self) -> Tensors:
        return {"prompts": self._prompts.numpy(force=True), "bias": self._bias}

    def local_state(self) -> Tensors:
        if self._classifier is None:
            return {}
        return {self._classifier_name: self._classifier.numpy(force=True)}

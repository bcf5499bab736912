"""One device's tuning of a linear head, and of any visual prompts."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import ClassTuning
from fedprompt.methods.classifying.learner import ClassLearner
from fedprompt.model.towers import Towers


class VptLearner(ClassLearner):
    def __init__(
        self,
        towers: Towers,
        tuning: ClassTuning,
        tensors: Tensors,
        network: nn.Module | None,  # None when batches hold features already
        logit_offset: np.ndarray,
    ) -> None:
        super().__init__(towers, tuning, tensors)
        self._network, self._offset = network, towers.tensor(logit_offset)

    def logits(self, inputs: Tensor) -> Tensor:
        features = inputs
        if self._network:
            features = self.towers.features(self._network, inputs, self.sent["prompts"])
        return F.linear(features, self.sent["head"], self.sent["head_bias"]) + self._offset

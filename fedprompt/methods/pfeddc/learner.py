"""One device's pFedDC tuning during one round."""

from functools import partial

import torch
from torch import Tensor

from fedprompt.methods.base import Start
from fedprompt.methods.classifying.clip import TEXT_PROMPTS, ClipMethod, ClipTuning
from fedprompt.methods.classifying.learner import TextPromptLearner
from fedprompt.methods.pfeddc.fusion import (
    VISION_PROMPTS,
    DualOptions,
    fused,
    local_tensors,
    vision_mask,
)
from fedprompt.model.towers import Towers


class DualLearner(TextPromptLearner):
    def __init__(
        self,
        method: ClipMethod,
        towers: Towers,
        options: DualOptions,
        tuning: ClipTuning,
        start: Start,
    ) -> None:
        kept = local_tensors(options, start.tensors, start.local_state)
        super().__init__(
            method, towers, options, tuning, classes=start.names, sent=start.tensors, kept=kept
        )
        self._options, self._network = options, method.network(towers)
        self._vision_mask = towers.tensor(
            vision_mask(towers.spec.architecture, options, hidden=False)
        )

    def logits(self, inputs: Tensor) -> Tensor:
        vision, text = (
            fused(name, self._options, self.sent, self.kept, partial(torch.softmax, dim=-1))
            for name in (VISION_PROMPTS, TEXT_PROMPTS)
        )
        features = self.towers.features(self._network, inputs, vision, self._vision_mask)
        return self.cosine_logits(features, text)

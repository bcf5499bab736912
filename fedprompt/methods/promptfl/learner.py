"""A text prompt that is pulled towards the global one."""

from torch import Tensor

from fedprompt.methods.base import Batch, Start
from fedprompt.methods.classifying.clip import TEXT_PROMPTS, ClipMethod
from fedprompt.methods.classifying.clip_learner import TextPromptLearner
from fedprompt.methods.promptfl.settings import PromptFlOptions, PromptFlTuning
from fedprompt.model.towers import Towers


class ProximalLearner(TextPromptLearner):
    def __init__(
        self,
        method: ClipMethod,
        towers: Towers,
        options: PromptFlOptions,
        tuning: PromptFlTuning,
        start: Start,
    ) -> None:
        super().__init__(method, towers, options, tuning, classes=start.names, sent=start.tensors)
        self._anchor, self._strength = towers.tensor(start.tensors[TEXT_PROMPTS]), tuning.proximal

    def loss(self, batch: Batch) -> Tensor:
        drift = (self.sent[TEXT_PROMPTS] - self._anchor).square().sum()
        return super().loss(batch) + self._strength / 2 * drift

"""A text prompt that is pulled towards the global one."""

from torch import Tensor

from fedprompt.methods.base import Batch, Start
from fedprompt.methods.classifying.clip import TEXT_PROMPTS, ClipMethod, ClipOptions, ClipTuning
from fedprompt.methods.classifying.learner import TextPromptLearner
from fedprompt.model.towers import Towers


class ProximalLearner(TextPromptLearner):
    """Adds FedProx's term to the loss."""

    def __init__(
        self,
        method: ClipMethod,
        towers: Towers,
        options: ClipOptions,
        tuning: ClipTuning,
        start: Start,
        strength: float,
    ) -> None:
        super().__init__(method, towers, options, tuning, classes=start.names, sent=start.tensors)
        self._anchor = towers.tensor(start.tensors[TEXT_PROMPTS])
        self._strength = strength

    def loss(self, batch: Batch) -> Tensor:
        drift = (self.sent[TEXT_PROMPTS] - self._anchor).square().sum()
        return super().loss(batch) + self._strength / 2 * drift

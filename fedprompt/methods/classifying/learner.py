"""Cross-entropy tuning, for any method that can turn a batch into logits."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import Batch, ClassTuning, Learner
from fedprompt.methods.classifying.clip import TEXT_PROMPTS, ClipMethod, ClipOptions, ClipTuning
from fedprompt.model.towers import Towers


class ClassLearner(Learner):
    """Trains the `sent` tensors, which are uploaded, and the `kept` ones, which are not."""

    def __init__(
        self, towers: Towers, tuning: ClassTuning, sent: Tensors, kept: Tensors | None = None
    ) -> None:
        self.towers = towers
        self.sent = {name: towers.tensor(value, trained=True) for name, value in sent.items()}
        self.kept = {name: towers.tensor(v, trained=True) for name, v in (kept or {}).items()}
        groups = [
            {"params": [tensor], "lr": tuning.rate_of(name), "weight_decay": tuning.weight_decay}
            for name, tensor in sorted((self.sent | self.kept).items())
        ]
        self._optimiser = (
            torch.optim.Adam(groups)
            if tuning.optimiser == "adam"
            else torch.optim.SGD(groups, momentum=tuning.momentum)
        )

    @abstractmethod
    def logits(self, inputs: Tensor) -> Tensor:
        """(B, classes): in torch, what the engine and the method's head compute when serving."""

    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.logits(batch.inputs), batch.labels)

    def step(self, batch: Batch) -> float:
        loss = self.loss(batch)
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        return loss.item()

    def upload(self) -> Tensors:
        return {name: tensor.numpy(force=True) for name, tensor in self.sent.items()}

    def local_state(self) -> Tensors:
        return {name: tensor.numpy(force=True) for name, tensor in self.kept.items()}


class TextPromptLearner(ClassLearner):
    """Tunes a text prompt against image features."""

    def __init__(
        self,
        method: ClipMethod,
        towers: Towers,
        options: ClipOptions,
        tuning: ClipTuning,
        *,
        classes: Sequence[str],
        sent: Tensors,
        kept: Tensors | None = None,
    ) -> None:
        super().__init__(towers, tuning.for_start(options), sent, kept)
        assert towers.tokenizer
        sentences = method.sentences(towers.spec, options, towers.tokenizer, classes)
        self._ids, self._mask = map(towers.tensor, sentences)
        self.scale = towers.spec.text_tower.logit_scale

    def class_vectors(self, prompts: Tensor) -> Tensor:
        assert self.towers.text
        return F.normalize(self.towers.text(self._ids, prompts, self._mask))

    def cosine_logits(self, features: Tensor, prompts: Tensor) -> Tensor:
        return self.scale * F.normalize(features) @ self.class_vectors(prompts).T

    def logits(self, inputs: Tensor) -> Tensor:
        return self.cosine_logits(inputs, self.sent[TEXT_PROMPTS])

"""Tuning a text prompt against image features."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.classifying.clip import TEXT_PROMPTS, ClipMethod, ClipOptions, ClipTuning
from fedprompt.methods.classifying.learner import ClassLearner
from fedprompt.model.towers import Towers


class TextPromptLearner(ClassLearner):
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

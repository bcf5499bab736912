"""Methods whose head is CLIP's text tower, so that any class name can be served."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fedprompt.core.architecture import ModelSpec
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.sentences import Tokenizer, causal_mask
from fedprompt.core.tensorfile import Tensors
from fedprompt.core.vectors import unit
from fedprompt.methods.base import Options, Tuning
from fedprompt.methods.classifying.base import ClassifyingMethod, Head, Serving

if TYPE_CHECKING:
    from torch import nn

    from fedprompt.model.towers import Towers

PHOTO_TEMPLATE = "a photo of a {}."
PROMPT_STD = 0.02
TEXT_PROMPTS = "text_prompts"


class ClipMethod(ClassifyingMethod[Options, Tuning]):
    """By default, one global text prompt ahead of each class name, and a plain image tower."""

    default_backbone = "ViT-B-16:openai"
    uses_text = True
    caches_features = True
    template = "{}."

    def check(self, towers: Towers, options: Options) -> None:
        assert towers.tokenizer
        self.sentences(towers.spec, options, towers.tokenizer, towers.spec.classes)  # each must fit

    def first_tensors(self, towers: Towers, options: Options, seed: int) -> Tensors:
        return {
            name: PROMPT_STD * seeded_rng(seed, name).standard_normal(shape, np.float32)
            for name, shape in self.shapes(towers.spec, options).items()
        }

    def network(self, towers: Towers) -> nn.Module:
        from fedprompt.methods.classifying.networks import Unprompted

        return Unprompted(towers.image)

    def engine_inputs(
        self, spec: ModelSpec, options: Options, tensors: Tensors | None, local_state: Tensors
    ) -> Tensors:
        return {}

    def sentences(
        self, spec: ModelSpec, options: Options, tokenizer: Tokenizer, classes: Sequence[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Token ids and their attention mask, for tuning and serving alike."""
        prompts = self.shapes(spec, options)[TEXT_PROMPTS][0]
        ids = tokenizer.sentences(_texts(self.template, classes), prompts)
        return ids, causal_mask(ids)

    def text_prompts(self, options: Options, tensors: Tensors, local_state: Tensors) -> np.ndarray:
        return tensors[TEXT_PROMPTS]

    def head(self, options: Options, serving: Serving) -> Head:
        if serving.tensors is None:
            return zero_shot_head(serving)
        prompts = self.text_prompts(options, serving.tensors, serving.local_state)
        return _cosine_head(serving.spec, self.class_vectors(options, serving, prompts))

    def class_vectors(self, options: Options, serving: Serving, prompts: np.ndarray) -> np.ndarray:
        assert serving.text
        ids, mask = self.sentences(serving.spec, options, serving.text.tokenizer, serving.classes)
        return serving.text.encode(ids, prompts, mask)


def zero_shot_head(serving: Serving) -> Head:
    assert serving.text
    ids = serving.text.tokenizer.sentences(_texts(PHOTO_TEMPLATE, serving.classes), prompts=0)
    unread = np.zeros((1, serving.spec.text_tower.width), np.float32)
    return _cosine_head(serving.spec, serving.text.encode(ids, unread, causal_mask(ids)))


def _cosine_head(spec: ModelSpec, class_vectors: np.ndarray) -> Head:
    return lambda features: spec.text_tower.logit_scale * unit(features) @ class_vectors.T


def _texts(template: str, classes: Sequence[str]) -> list[str]:
    return [template.format(name.replace("_", " ")) for name in classes]

"""Methods whose head is CLIP's text tower, so that any class name can be served."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np
from pydantic import Field

from fedprompt.core.architecture import ModelSpec
from fedprompt.core.records import Record
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.vectors import unit
from fedprompt.formats.sentences import Tokenizer, causal_mask
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import ClassTuning, Tuning
from fedprompt.methods.classifying.base import ClassifyingMethod, Head, Serving

if TYPE_CHECKING:
    from torch import nn

    from fedprompt.model.towers import Towers

_PHOTO_WORDS = "a photo of a"
PHOTO_TEMPLATE = _PHOTO_WORDS + " {}."
PROMPT_STD = 0.02
TEXT_PROMPTS = "text_prompts"
_LEARNING_RATES = {"zero-shot": 3e-3, "random": 1e-3}


class ClipOptions(Record):
    """What every CLIP method takes. Random prompts, as in the papers, start below zero-shot."""

    start: Literal["zero-shot", "random"] = "zero-shot"
    """The first prompts: ones that score as zero-shot does, or random ones as in the papers."""


class ClipTuning(ClassTuning):
    """How a device tunes a CLIP method's prompts."""

    learning_rate: float | None = Field(default=None, gt=0, le=10)  # type: ignore[assignment]
    """That of the prompts. Default: 0.003, or 0.001 from a random start."""

    def for_start(self, options: ClipOptions) -> ClipTuning:
        """With the start's own learning rate, unless one was given."""
        rate = self.learning_rate or _LEARNING_RATES[options.start]
        return self.model_copy(update={"learning_rate": rate})


Options = TypeVar("Options", bound=ClipOptions)


class ClipMethod(ClassifyingMethod[Options, Tuning]):
    """By default, one global text prompt ahead of each class name, and a plain image tower."""

    default_backbone = "ViT-B-16:openai"
    uses_text = True
    caches_features = True
    template = "{}."
    fixed_at_export = ("start",)
    unstated_options: Mapping[str, str] = {"start": "random"}

    def check(self, towers: Towers, options: Options) -> None:
        assert towers.tokenizer
        self.sentences(towers.spec, options, towers.tokenizer, towers.spec.classes)  # each must fit

    def first_tensors(self, towers: Towers, options: Options, seed: int) -> Tensors:
        tensors = {
            name: PROMPT_STD * seeded_rng(seed, name).standard_normal(shape, np.float32)
            for name, shape in self.shapes(towers.spec, options).items()
        }
        if options.start == "zero-shot" and _PHOTO_WORDS not in self.template:
            words = _embedded(towers, _PHOTO_WORDS)[-len(tensors[TEXT_PROMPTS]) :]
            tensors[TEXT_PROMPTS][-len(words) :] = words  # the last prompts, next to the name
        return tensors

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


def zero_shot_inputs(
    spec: ModelSpec, tokenizer: Tokenizer, classes: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The text tower's ids, prompts and mask for the template alone."""
    ids = tokenizer.sentences(_texts(PHOTO_TEMPLATE, classes), prompts=0)
    unread = np.zeros((1, spec.text_tower.width), np.float32)
    return ids, unread, causal_mask(ids)


def zero_shot_vectors(serving: Serving) -> np.ndarray:
    assert serving.text
    inputs = zero_shot_inputs(serving.spec, serving.text.tokenizer, serving.classes)
    return serving.text.encode(*inputs)


def zero_shot_head(serving: Serving) -> Head:
    return _cosine_head(serving.spec, zero_shot_vectors(serving))


def _embedded(towers: Towers, text: str) -> np.ndarray:
    assert towers.text and towers.tokenizer
    (ids,) = towers.tokenizer.sentences([text], prompts=0)
    return towers.text.words[towers.tensor(ids[1:-1])].numpy(force=True)


def _cosine_head(spec: ModelSpec, class_vectors: np.ndarray) -> Head:
    return lambda features: spec.text_tower.logit_scale * unit(features) @ class_vectors.T


def _texts(template: str, classes: Sequence[str]) -> list[str]:
    return [template.format(name.replace("_", " ")) for name in classes]

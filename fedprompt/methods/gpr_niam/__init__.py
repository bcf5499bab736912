"""GPR-NIAM: an isolated text prompt, refined from prototypes (Qi et al., arXiv 2509.22700).

Its text masks keep the prompt from altering the words.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fedprompt.core.architecture import BLOCKED, ModelSpec
from fedprompt.formats.bundle import Shapes
from fedprompt.formats.prompts import PROTOTYPE_CLASSES, PROTOTYPES
from fedprompt.formats.sentences import Tokenizer
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import AggregationContext, Learner, Reasons, Start
from fedprompt.methods.classifying.clip import PHOTO_TEMPLATE, TEXT_PROMPTS, ClipMethod
from fedprompt.methods.gpr_niam.settings import GprOptions, GprTuning

if TYPE_CHECKING:
    from fedprompt.model.towers import Towers

_REFINEMENT_SETTINGS = ("prototypes_per_class", "refinement_learning_rate", "min_class_size")


class GprNiam(ClipMethod[GprOptions, GprTuning]):
    """One text prompt, which the aggregator refines on the devices' prototypes."""

    name = "gpr-niam"
    options_type = GprOptions
    tuning_type = GprTuning
    default_rounds = 1
    template = PHOTO_TEMPLATE

    def shapes(self, spec: ModelSpec, options: GprOptions) -> Shapes:
        return {TEXT_PROMPTS: (options.prompts, spec.text_tower.width)}

    def update_shapes(self, spec: ModelSpec, options: GprOptions) -> Shapes:
        rows = len(spec.classes) * options.prototypes_per_class
        prototypes = {PROTOTYPES: (rows, spec.text_tower.projection), PROTOTYPE_CLASSES: (rows,)}
        return {**self.shapes(spec, options), **prototypes}

    def unused_settings(self, options: GprOptions, tuning: GprTuning) -> Reasons:
        reasons = super().unused_settings(options, tuning)
        if not options.refinement_epochs:
            reasons |= dict.fromkeys(_REFINEMENT_SETTINGS, "refinement_epochs is 0")
        return reasons

    def sentences(
        self, spec: ModelSpec, options: GprOptions, tokenizer: Tokenizer, classes: Sequence[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        ids, _ = super().sentences(spec, options, tokenizer, classes)
        mask = isolating_mask(ids, options)
        return with_prompts_last(ids, mask) if options.start == "zero-shot" else (ids, mask)

    def learner(
        self, towers: Towers, options: GprOptions, tuning: GprTuning, start: Start
    ) -> Learner:
        from fedprompt.methods.gpr_niam.learner import GprLearner

        return GprLearner(self, towers, options, tuning, start)

    def why_not_secure(self, options: GprOptions) -> str | None:
        if not options.refinement_epochs:
            return None
        return (
            f"{self.name} refines its prompt on each device's own prototypes, which a sum hides. "
            "Start a run with --set refinement_epochs=0"
        )

    def server_step(
        self, options: GprOptions, context: AggregationContext, averaged: Tensors
    ) -> Tensors:
        if not options.refinement_epochs:
            return averaged
        from fedprompt.methods.gpr_niam.learner import refine

        return refine(self, options, context, averaged)

    def aggregates_with_torch(self, options: GprOptions) -> bool:
        return options.refinement_epochs > 0


def isolating_mask(ids: np.ndarray, options: GprOptions) -> np.ndarray:
    """(classes, S, S), in place of CLIP's causal mask. Rows read columns."""
    return np.stack([_sentence_mask(row, options) for row in ids])


def with_prompts_last(ids: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move the prompts behind the end token, so that the words keep CLIP's own positions.

    Who reads whom stays the same.
    """
    is_padding = np.arange(ids.shape[1]) > ids.argmax(1)[:, None]
    order = np.argsort((ids < 0) + 2 * is_padding, axis=1, kind="stable")  # words, prompts, padding
    moved = [own[np.ix_(places, places)] for own, places in zip(mask, order, strict=True)]
    return np.take_along_axis(ids, order, axis=1), np.stack(moved)


def _sentence_mask(ids: np.ndarray, options: GprOptions) -> np.ndarray:
    place, end = np.arange(len(ids)), ids.argmax()
    prompt, present = ids < 0, place <= end
    word = ~prompt & (place > 0) & (place < end)
    reads = np.tri(len(ids), dtype=bool) & present  # padding is never read
    reweighted = word | (place == end)
    if options.mask == "official":
        reads[word] &= ~prompt
        reads[prompt] = present & ~prompt
    elif options.mask == "paper":  # which has no start token; here it counts as a word
        reweighted = word | (place == 0)
        reads[word], reads[prompt], reads[end, end] = reweighted, prompt, False
    if options.start == "zero-shot":
        reweighted = ~prompt & present  # so the words keep their weights among themselves
    bias = np.zeros(reads.shape, np.float32)
    bias[end, reweighted] = options.reweighting
    return np.where(reads, bias, np.float32(BLOCKED))

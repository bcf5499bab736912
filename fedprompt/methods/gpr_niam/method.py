"""GPR-NIAM as a method."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fedprompt.core.architecture import ModelSpec
from fedprompt.formats.bundle import Shapes
from fedprompt.formats.prompts import PROTOTYPE_CLASSES, PROTOTYPES
from fedprompt.formats.sentences import Tokenizer
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import AggregationContext, Learner, Reasons, Start
from fedprompt.methods.classifying.clip import PHOTO_TEMPLATE, TEXT_PROMPTS, ClipMethod
from fedprompt.methods.gpr_niam.masks import isolating_mask, with_prompts_last
from fedprompt.methods.gpr_niam.settings import GprOptions, GprTuning

if TYPE_CHECKING:
    from fedprompt.model.towers import Towers

_REFINEMENT_SETTINGS = ("prototypes_per_class", "refinement_learning_rate", "min_class_size")


class GprNiam(ClipMethod[GprOptions, GprTuning]):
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

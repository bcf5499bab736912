"""PEP-FedPT: class prompts mixed for each image (Yashwanth et al., arXiv 2510.25372)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fedprompt.core.architecture import ModelSpec
from fedprompt.core.errors import FedPromptError
from fedprompt.formats.bundle import Shapes
from fedprompt.formats.prompts import PROTOTYPE_CLASSES, PROTOTYPES
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import AggregationContext, Learner, Reasons, Start
from fedprompt.methods.classifying.base import LinearHeadMethod, head_shapes, key_mask, log_prior
from fedprompt.methods.pep_fedpt.settings import CLASS_MEANS, PepOptions, PepTuning, mixing_blocks

if TYPE_CHECKING:
    from torch import nn

    from fedprompt.model.towers import Towers

_CLASS_PROMPT_SCALE = 16
_REPORTS = "reports"
_MIXING_SETTINGS = (
    "prior",
    "centring",
    "temperature",
    "prototype_momentum",
    "class_learning_rate",
    "min_class_size",
)


class PepFedPt(LinearHeadMethod[PepOptions, PepTuning]):
    """Shared prompts, and a prompt for each class that prototypes and a prior weigh."""

    name = "pep-fedpt"
    options_type = PepOptions
    tuning_type = PepTuning

    def shapes(self, spec: ModelSpec, options: PepOptions) -> Shapes:
        width, classes = spec.architecture.width, len(spec.classes)
        return {
            "prompts": (options.prompts, width),
            "class_prompts": (classes, width),
            CLASS_MEANS: (classes, len(mixing_blocks(spec.architecture.depth)), width),
            **head_shapes(spec),
        }

    def update_shapes(self, spec: ModelSpec, options: PepOptions) -> Shapes:
        shapes = self.shapes(spec, options)
        prototypes = shapes.pop(CLASS_MEANS)
        return {**shapes, PROTOTYPES: prototypes, PROTOTYPE_CLASSES: prototypes[:1]}

    def unused_settings(self, options: PepOptions, tuning: PepTuning) -> Reasons:
        reasons = super().unused_settings(options, tuning)
        if not options.mixing:
            reasons |= dict.fromkeys(_MIXING_SETTINGS, "mixing is off")
        return reasons

    def check(self, towers: Towers, options: PepOptions) -> None:
        if not towers.spec.architecture.prefix_tokens:
            raise FedPromptError(
                f"{self.name} needs a class token. Choose a backbone that has one."
            )

    def first_tensors(self, towers: Towers, options: PepOptions, seed: int) -> Tensors:
        """Class prompts start large, or the blocks' own outputs would soon drown the mix."""
        tensors = super().first_tensors(towers, options, seed)
        return tensors | {"class_prompts": _CLASS_PROMPT_SCALE * tensors["class_prompts"]}

    def network(self, towers: Towers) -> nn.Module:
        from fedprompt.methods.pep_fedpt.learner import MixingNetwork

        return MixingNetwork(towers.image)

    def engine_inputs(
        self, spec: ModelSpec, options: PepOptions, tensors: Tensors | None, local_state: Tensors
    ) -> Tensors:
        is_bare = tensors is None
        if tensors is None:
            tensors = {k: np.zeros(s, np.float32) for k, s in self.shapes(spec, options).items()}
        hidden = [is_bare] * options.prompts + [is_bare or not options.mixing]
        return {
            **{name: tensors[name] for name in ("prompts", "class_prompts", CLASS_MEANS)},
            "log_prior": log_prior(spec, local_state if options.prior else {}),
            "temperature": np.array([options.temperature], np.float32),
            "centring": np.array([options.centring], np.float32),
            "attention_mask": key_mask(spec.architecture, hidden),
        }

    def learner(
        self, towers: Towers, options: PepOptions, tuning: PepTuning, start: Start
    ) -> Learner:
        from fedprompt.methods.pep_fedpt.learner import PepLearner

        inputs = self.engine_inputs(towers.spec, options, start.tensors, start.local_state)
        return PepLearner(towers, options, tuning, start.tensors, inputs)

    def totalled(self, spec: ModelSpec, tensors: Tensors) -> Tensors:
        """A row for every class, which is zero for those that the device lacks."""
        sums = np.zeros((len(spec.classes), *tensors[PROTOTYPES].shape[1:]))
        reports = np.zeros((len(spec.classes), 1, 1), np.int64)
        np.add.at(sums, tensors[PROTOTYPE_CLASSES], tensors[PROTOTYPES])
        np.add.at(reports, tensors[PROTOTYPE_CLASSES], 1)
        return {PROTOTYPES: sums, _REPORTS: reports}

    def server_step(
        self, options: PepOptions, context: AggregationContext, averaged: Tensors
    ) -> Tensors:
        """Prototypes move towards the plain mean of their reports, so no class count is sent."""
        old = context.previous[CLASS_MEANS]
        totals = context.totals()
        sums = totals[PROTOTYPES]
        reports = totals[_REPORTS]
        momentum = options.prototype_momentum * old.any(axis=2, keepdims=True)  # none at first
        moved = momentum * old + (1 - momentum) * sums / np.maximum(reports, 1)
        means = np.where(reports > 0, moved, old).astype(np.float32)
        return averaged | {CLASS_MEANS: means}

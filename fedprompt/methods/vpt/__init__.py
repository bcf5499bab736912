"""PEP-FedPT's baselines: a linear head, alone or with visual prompts (Jia et al., ECCV 2022)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from fedprompt.core.architecture import ModelSpec
from fedprompt.core.records import Record
from fedprompt.formats.bundle import Shapes
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import Learner, Reasons, Start
from fedprompt.methods.classifying.base import (
    Head,
    LinearHeadMethod,
    LinearTuning,
    Serving,
    head_shapes,
    key_mask,
    log_prior,
)

if TYPE_CHECKING:
    from torch import nn

    from fedprompt.model.towers import Towers


class VptOptions(Record):
    prompts: int = Field(default=1, ge=1, le=512)
    """How many there are, in each block that has any."""
    log_prior: bool = False
    """Add the log of the device's prior to the logits, in tuning and in serving."""


class FedVpt(LinearHeadMethod[VptOptions, LinearTuning]):
    """A linear head, and visual prompts that join the tokens before the first block."""

    name = "fedvpt"
    options_type = VptOptions
    tuning_type = LinearTuning

    def shapes(self, spec: ModelSpec, options: VptOptions) -> Shapes:
        return {"prompts": (options.prompts, spec.architecture.width), **head_shapes(spec)}

    def network(self, towers: Towers) -> nn.Module:
        from fedprompt.methods.classifying.networks import ShallowPrompted

        return ShallowPrompted(towers.image)

    def engine_inputs(
        self, spec: ModelSpec, options: VptOptions, tensors: Tensors | None, local_state: Tensors
    ) -> Tensors:
        zeros = np.zeros(self.shapes(spec, options)["prompts"], np.float32)
        return {
            "prompts": zeros if tensors is None else tensors["prompts"],
            "attention_mask": key_mask(spec.architecture, [tensors is None] * options.prompts),
        }

    def head(self, options: VptOptions, serving: Serving) -> Head:
        linear = super().head(options, serving)
        offset = log_prior(serving.spec, serving.local_state)
        return (lambda features: linear(features) + offset) if options.log_prior else linear

    def learner(
        self, towers: Towers, options: VptOptions, tuning: LinearTuning, start: Start
    ) -> Learner:
        from fedprompt.methods.vpt.learner import VptLearner

        offset = log_prior(towers.spec, start.local_state if options.log_prior else {})
        network = None if self.caches_features else self.network(towers)
        return VptLearner(towers, tuning, start.tensors, network, offset)


class FedVptDeep(FedVpt):
    name = "fedvpt-deep"

    def shapes(self, spec: ModelSpec, options: VptOptions) -> Shapes:
        prompts = (spec.architecture.depth, options.prompts, spec.architecture.width)
        return {"prompts": prompts, **head_shapes(spec)}

    def network(self, towers: Towers) -> nn.Module:
        return towers.image


class HeadOnly(FedVpt):
    name = "head-only"
    caches_features = True

    def shapes(self, spec: ModelSpec, options: VptOptions) -> Shapes:
        return head_shapes(spec)

    def unused_settings(self, options: VptOptions, tuning: LinearTuning) -> Reasons:
        return super().unused_settings(options, tuning) | {
            "prompts": f"{self.name} has no prompts",
            "learning_rate": f"{self.name} tunes at head_learning_rate alone",
        }

    def network(self, towers: Towers) -> nn.Module:
        from fedprompt.methods.classifying.networks import Unprompted

        return Unprompted(towers.image)

    def engine_inputs(
        self, spec: ModelSpec, options: VptOptions, tensors: Tensors | None, local_state: Tensors
    ) -> Tensors:
        return {}

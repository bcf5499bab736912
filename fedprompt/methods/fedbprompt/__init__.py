"""FedBPrompt: deep prompts tied to bands of the body (Xu et al., CVPR 2026)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fedprompt.core.architecture import BLOCKED, Architecture, ModelSpec, Size
from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import PRESET
from fedprompt.formats.bundle import Shapes
from fedprompt.formats.reference import ADAPTERS
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.averaging import Contribution
from fedprompt.methods.base import (
    AggregationContext,
    Head,
    Learner,
    Method,
    Reasons,
    Start,
    with_long_rounds,
)
from fedprompt.methods.fedbprompt.masks import attention_mask
from fedprompt.methods.fedbprompt.neck import (
    CENTRE,
    VARIATION,
    as_covariance,
    from_covariance,
    neck_of,
)
from fedprompt.methods.fedbprompt.settings import PromptOptions, Tuning

if TYPE_CHECKING:
    from torch import nn

    from fedprompt.model.towers import Towers

_DEFAULT_GRID = (12, 6)
_CAREFUL_RATE = 1e-3  # the usual one undoes trained prompts, and learns wrong labels by heart
_OVERNIGHT = {"learning_rate": 2e-3, "anneal": True}


class FedBPrompt(Method[PromptOptions, Tuning]):
    """Deep prompts and a neck for re-identification, on a frozen backbone."""

    name = "fedbprompt"
    options_type = PromptOptions
    tuning_type = Tuning
    fixed_at_export = ("start",)
    untuned = ("bias", CENTRE, VARIATION)
    symmetric = (VARIATION,)  # as its covariance

    def default_size(self, native: Architecture) -> Size:
        if native.size[0] > native.size[1]:  # already trained on upright people
            return native.size
        return _DEFAULT_GRID[0] * native.patch, _DEFAULT_GRID[1] * native.patch

    def shapes(self, spec: ModelSpec, options: PromptOptions) -> Shapes:
        depth, width = spec.architecture.depth, spec.architecture.width
        prompts: Shapes = {"prompts": (depth, options.count, width), "bias": (options.count,)}
        adapters: Shapes = {ADAPTERS: (depth, 2, options.rank, width)} if options.rank else {}
        return prompts | adapters | _neck_shapes(spec, options)

    def careful(self, tuning: Mapping[str, Any]) -> Mapping[str, Any]:
        return tuning if PRESET in tuning else {"learning_rate": _CAREFUL_RATE, **tuning}

    def overnight(self, tuning: Mapping[str, Any]) -> Mapping[str, Any]:
        return tuning if PRESET in tuning else {**_OVERNIGHT, **with_long_rounds(tuning)}

    def unused_settings(self, options: PromptOptions, tuning: Tuning) -> Reasons:
        reasons = super().unused_settings(options, tuning)
        reasons["backbone_learning_rate"] = "only an experiment that trains the weights uses it"
        if not options.rank:
            reasons["adapter_learning_rate"] = "the bundle has no adapters"
        if options.holistic == options.count:
            reasons["mask"] = "upper, mid and lower are 0"
        return reasons

    def check(self, towers: Towers, options: PromptOptions) -> None:
        if options.neck >= (width := towers.spec.architecture.embedding_width):
            raise FedPromptError(
                f"neck is {options.neck}, but the embedding has {width} values. "
                f"Use a neck of 0 to {width - 1}."
            )

    def first_tensors(self, towers: Towers, options: PromptOptions, seed: int) -> Tensors:
        from fedprompt.methods.fedbprompt.start import first_adapters, gentle_start, random_start

        shapes = _neck_shapes(towers.spec, options)
        neck = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}  # no effect
        others = neck | first_adapters(towers.spec.architecture, options, seed)
        if options.start == "random":
            return random_start(towers.spec.architecture, options, seed) | others
        return gentle_start(towers.image, options, seed) | others

    def starts_gently(self, options: PromptOptions) -> bool:
        return options.start == "gentle"

    def network(self, towers: Towers) -> nn.Module:
        return towers.image

    def engine_inputs(
        self, spec: ModelSpec, options: PromptOptions, tensors: Tensors | None, local_state: Tensors
    ) -> Tensors:
        if tensors is None:
            shapes = self.shapes(spec, options)
            tensors = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
            tensors["bias"][:] = BLOCKED
        mask = attention_mask(spec.architecture, options, tensors["bias"])
        adapters = {ADAPTERS: tensors[ADAPTERS]} if options.rank else {}
        return {"prompts": tensors["prompts"], "attention_mask": mask} | adapters

    def neck(self, tensors: Tensors) -> Head | None:
        return neck_of(tensors)

    def learner(
        self, towers: Towers, options: PromptOptions, tuning: Tuning, start: Start
    ) -> Learner:
        from fedprompt.methods.fedbprompt.baselines import LEARNERS

        return LEARNERS[tuning.objective](towers, options, tuning, start)

    def contribution(self, options: PromptOptions, tensors: Tensors, samples: int) -> Contribution:
        return Contribution(min(samples, options.max_weight), as_covariance(tensors))

    def server_step(
        self, options: PromptOptions, context: AggregationContext, averaged: Tensors
    ) -> Tensors:
        return from_covariance(averaged, context.previous)


def _neck_shapes(spec: ModelSpec, options: PromptOptions) -> Shapes:
    width = spec.architecture.embedding_width
    return {CENTRE: (width,), VARIATION: (options.neck, width)} if options.neck else {}

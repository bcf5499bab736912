"""Learning on a ReID model whose graph is fixed: a neck, and a scale and shift for some channels.

Only tuning the latter needs torch. They are its prompts, as in SSF (Lian et al., 2022).
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from pydantic import Field

from fedprompt.core.architecture import Architecture, FixedModel, ModelSpec
from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import Record
from fedprompt.formats.bundle import Shapes
from fedprompt.formats.prompts import MAX_SAMPLES
from fedprompt.formats.reference import PROMPTS
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.averaging import Contribution
from fedprompt.methods.base import (
    AggregationContext,
    Head,
    Method,
    Reasons,
    ReidTuning,
    Start,
    with_long_rounds,
)
from fedprompt.methods.fedbprompt.neck import (
    CENTRE,
    VARIATION,
    as_covariance,
    from_covariance,
    neck_of,
)

if TYPE_CHECKING:
    from fedprompt.model.towers import Towers

NEEDS_A_GRAPH = (
    "The method neck is for a ReID model as ONNX or OpenVINO IR. "
    "Give one as --backbone, or leave --method out."
)


class NeckOptions(Record):
    """The neck's size, and how devices' work is joined."""

    neck: int = Field(default=64, ge=1)
    """The neck's directions. By default, at most a quarter of the vector's values."""
    max_weight: int = Field(default=500, ge=1, le=MAX_SAMPLES)
    """A device counts by its crops up to this, or the largest site would drown the rest."""


class NeckTuning(ReidTuning):
    """A round works the neck out from one pass over the crops. Any steps tune the prompts."""

    rounds_per_track: int = Field(default=4, ge=1, le=10_000)
    """It rests once its tracks have had so many rounds, until new ones come."""
    learning_rate: float = Field(default=1e-2, gt=0, le=1)
    """That of the prompts. Within each round, it warms up and then falls to 0."""
    temperature: float = Field(default=0.1, gt=0)
    """That of the contrastive loss."""


class NeckAndChannels(Method[NeckOptions, NeckTuning]):
    """FedBPrompt's neck, behind a finished model whose channels take prompts."""

    name = "neck"
    options_type = NeckOptions
    tuning_type = NeckTuning
    untuned = sent_whole = (CENTRE, VARIATION)
    symmetric = (VARIATION,)
    needs_torch = False

    def shapes(self, spec: ModelSpec, options: NeckOptions) -> Shapes:
        width = spec.architecture.embedding_width
        model: object = spec.architecture
        channels = model.prompted_channels if isinstance(model, FixedModel) else 0
        prompts: Shapes = {PROMPTS: (2, channels)} if channels else {}
        return prompts | {CENTRE: (width,), VARIATION: (options.neck, width)}

    def overnight(self, tuning: Mapping[str, Any]) -> Mapping[str, Any]:
        return with_long_rounds(tuning)

    def unused_settings(self, options: NeckOptions, tuning: NeckTuning) -> Reasons:
        return tuning.unused() | {"precision": "a finished model is tuned in float32"}

    def without_effect(self, spec: ModelSpec, options: NeckOptions) -> Tensors:
        """What a run starts from."""
        shapes = self.shapes(spec, options)
        return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}

    def engine_inputs(
        self, spec: ModelSpec, options: NeckOptions, tensors: Tensors | None, local_state: Tensors
    ) -> Tensors:
        tensors = tensors or self.without_effect(spec, options)
        return {PROMPTS: tensors[PROMPTS]} if PROMPTS in tensors else {}

    def neck(self, tensors: Tensors) -> Head | None:
        return neck_of(tensors)

    def contribution(self, options: NeckOptions, tensors: Tensors, samples: int) -> Contribution:
        return Contribution(min(samples, options.max_weight), as_covariance(tensors))

    def server_step(
        self, options: NeckOptions, context: AggregationContext, averaged: Tensors
    ) -> Tensors:
        return from_covariance(averaged, context.previous)

    # The rest is asked only of a backbone in torch.

    def default_size(self, native: Architecture) -> NoReturn:
        raise FedPromptError(NEEDS_A_GRAPH)

    def first_tensors(self, towers: Towers, options: NeckOptions, seed: int) -> NoReturn:
        raise FedPromptError(NEEDS_A_GRAPH)

    def network(self, towers: Towers) -> NoReturn:
        raise FedPromptError(NEEDS_A_GRAPH)

    def learner(
        self, towers: Towers, options: NeckOptions, tuning: NeckTuning, start: Start
    ) -> NoReturn:
        raise FedPromptError(NEEDS_A_GRAPH)

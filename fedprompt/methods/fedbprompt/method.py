"""FedBPrompt as a method."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fedprompt.core.architecture import BLOCKED, Architecture, ModelSpec, Size
from fedprompt.core.bundle import Shapes
from fedprompt.core.tensorfile import Tensors
from fedprompt.methods.base import Learner, Method, Start
from fedprompt.methods.fedbprompt.masks import attention_mask
from fedprompt.methods.fedbprompt.settings import PromptOptions, Tuning

if TYPE_CHECKING:
    from torch import nn

    from fedprompt.model.towers import Towers

_DEFAULT_GRID = (12, 6)


class FedBPrompt(Method[PromptOptions, Tuning]):
    name = "fedbprompt"
    options_type = PromptOptions
    tuning_type = Tuning

    def default_size(self, native: Architecture) -> Size:
        if native.size[0] > native.size[1]:  # already trained on upright people
            return native.size
        return _DEFAULT_GRID[0] * native.patch, _DEFAULT_GRID[1] * native.patch

    def shapes(self, spec: ModelSpec, options: PromptOptions) -> Shapes:
        return {
            "prompts": (spec.architecture.depth, options.count, spec.architecture.width),
            "bias": (options.count,),
        }

    def first_tensors(self, towers: Towers, options: PromptOptions, seed: int) -> Tensors:
        from fedprompt.methods.fedbprompt.start import gentle_start

        return gentle_start(towers.image, options, seed)

    def network(self, towers: Towers) -> nn.Module:
        return towers.image

    def engine_inputs(
        self, spec: ModelSpec, options: PromptOptions, tensors: Tensors | None, local_state: Tensors
    ) -> Tensors:
        if tensors is None:
            return {
                "prompts": np.zeros(self.shapes(spec, options)["prompts"], np.float32),
                "attention_mask": attention_mask(spec.architecture, options, BLOCKED),
            }
        mask = attention_mask(spec.architecture, options, tensors["bias"])
        return {"prompts": tensors["prompts"], "attention_mask": mask}

    def learner(
        self, towers: Towers, options: PromptOptions, tuning: Tuning, start: Start
    ) -> Learner:
        from fedprompt.methods.fedbprompt.learner import PromptLearner

        return PromptLearner(towers, options, tuning, start)

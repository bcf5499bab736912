"""FedBPrompt as a method. Its torch modules load on first use, so that serving needs none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fedprompt.core.architecture import Architecture, Size
from fedprompt.core.tensorfile import Tensors
from fedprompt.methods.base import Learner, Method
from fedprompt.methods.fedbprompt.masks import BLOCKED, attention_mask
from fedprompt.methods.fedbprompt.settings import PromptOptions, Tuning

if TYPE_CHECKING:
    from torch import nn

    from fedprompt.model.vit import VisionTransformer

_DEFAULT_GRID = (12, 6)


class FedBPrompt(Method[PromptOptions, Tuning]):
    name = "fedbprompt"
    options_type = PromptOptions
    tuning_type = Tuning

    def default_size(self, native: Architecture) -> Size:
        if native.size[0] > native.size[1]:  # already trained on upright people
            return native.size
        return _DEFAULT_GRID[0] * native.patch, _DEFAULT_GRID[1] * native.patch

    def shapes(
        self, architecture: Architecture, options: PromptOptions
    ) -> dict[str, tuple[int, ...]]:
        return {
            "prompts": (architecture.depth, options.count, architecture.width),
            "bias": (options.count,),
        }

    def engine_inputs(
        self, architecture: Architecture, options: PromptOptions, tensors: Tensors | None
    ) -> Tensors:
        if tensors is None:
            zeros = np.zeros(self.shapes(architecture, options)["prompts"], np.float32)
            return {
                "prompts": zeros,
                "attention_mask": attention_mask(architecture, options, BLOCKED),
            }
        mask = attention_mask(architecture, options, tensors["bias"])
        return {"prompts": tensors["prompts"], "attention_mask": mask}

    def network(self, backbone: VisionTransformer) -> nn.Module:
        return backbone

    def first_tensors(
        self, backbone: VisionTransformer, options: PromptOptions, seed: int
    ) -> Tensors:
        from fedprompt.methods.fedbprompt.start import gentle_start

        return gentle_start(backbone, options, seed)

    def learner(
        self,
        backbone: VisionTransformer,
        options: PromptOptions,
        tuning: Tuning,
        *,
        tensors: Tensors,
        local_state: Tensors,
        people: Sequence[str],
    ) -> Learner:
        from fedprompt.methods.fedbprompt.learner import PromptLearner

        return PromptLearner(backbone, options, tuning, tensors, local_state, people)

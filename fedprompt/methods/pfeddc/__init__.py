"""pFedDC: global and local prompts in both CLIP towers (Zhang et al., arXiv 2506.21144).

Fusion needs no image, so it happens once per swap, outside the graphs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from fedprompt.core.architecture import ModelSpec
from fedprompt.formats.bundle import Shapes
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import Learner, Start
from fedprompt.methods.classifying.clip import TEXT_PROMPTS, ClipMethod, ClipTuning
from fedprompt.methods.pfeddc.fusion import VISION_PROMPTS, DualOptions, fused, vision_mask

if TYPE_CHECKING:
    from torch import nn

    from fedprompt.model.towers import Towers


class DualTuning(ClipTuning):
    weight_decay: float = Field(default=5e-4, ge=0)


class PFedDc(ClipMethod[DualOptions, DualTuning]):
    """Averages the global prompts, and leaves the local ones and their fusion on each device."""

    name = "pfeddc"
    options_type = DualOptions
    tuning_type = DualTuning
    caches_features = False

    def shapes(self, spec: ModelSpec, options: DualOptions) -> Shapes:
        return {
            TEXT_PROMPTS: (options.text_prompts, spec.text_tower.width),
            VISION_PROMPTS: (options.vision_prompts, spec.architecture.width),
        }

    def network(self, towers: Towers) -> nn.Module:
        from fedprompt.methods.classifying.networks import ShallowPrompted

        return ShallowPrompted(towers.image)

    def engine_inputs(
        self, spec: ModelSpec, options: DualOptions, tensors: Tensors | None, local_state: Tensors
    ) -> Tensors:
        if tensors is None:
            prompts = np.zeros(self.shapes(spec, options)[VISION_PROMPTS], np.float32)
        else:
            prompts = fused(VISION_PROMPTS, options, tensors, local_state)
        mask = vision_mask(spec.architecture, options, hidden=tensors is None)
        return {"prompts": prompts, "attention_mask": mask}

    def text_prompts(
        self, options: DualOptions, tensors: Tensors, local_state: Tensors
    ) -> np.ndarray:
        return fused(TEXT_PROMPTS, options, tensors, local_state)

    def learner(
        self, towers: Towers, options: DualOptions, tuning: DualTuning, start: Start
    ) -> Learner:
        from fedprompt.methods.pfeddc.learner import DualLearner

        return DualLearner(self, towers, options, tuning, start)

"""PromptFL and PromptProx as methods."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedprompt.core.architecture import ModelSpec
from fedprompt.formats.bundle import Shapes
from fedprompt.methods.base import Learner, Start
from fedprompt.methods.classifying.clip import TEXT_PROMPTS, ClipMethod
from fedprompt.methods.promptfl.settings import PromptFlOptions, PromptFlTuning, PromptProxTuning

if TYPE_CHECKING:
    from fedprompt.model.towers import Towers


class PromptFl(ClipMethod[PromptFlOptions, PromptFlTuning]):
    name = "promptfl"
    options_type = PromptFlOptions
    tuning_type = PromptFlTuning

    def shapes(self, spec: ModelSpec, options: PromptFlOptions) -> Shapes:
        return {TEXT_PROMPTS: (options.prompts, spec.text_tower.width)}

    def learner(
        self, towers: Towers, options: PromptFlOptions, tuning: PromptFlTuning, start: Start
    ) -> Learner:
        from fedprompt.methods.promptfl.learner import ProximalLearner

        return ProximalLearner(self, towers, options, tuning, start)


class PromptProx(PromptFl):
    name = "promptprox"
    tuning_type = PromptProxTuning

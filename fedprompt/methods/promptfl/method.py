"""PromptFL and PromptProx as methods."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from fedprompt.core.architecture import ModelSpec
from fedprompt.core.bundle import Shapes
from fedprompt.core.records import Record
from fedprompt.methods.base import ClassTuning, Learner, Start
from fedprompt.methods.classifying.clip import TEXT_PROMPTS, ClipMethod

if TYPE_CHECKING:
    from fedprompt.model.towers import Towers


class PromptFlOptions(Record):
    prompts: int = Field(default=16, ge=1, le=64)


class PromptFlTuning(ClassTuning):
    proximal: float = Field(default=0.0, ge=0)  # FedProx's mu


class PromptProxTuning(PromptFlTuning):
    proximal: float = Field(default=0.5, ge=0)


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

"""Baselines for the CLIP methods: PromptFL averages one text prompt; PromptProx tethers it."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from fedprompt.core.architecture import ModelSpec
from fedprompt.core.records import Presets
from fedprompt.formats.bundle import Shapes
from fedprompt.methods.base import Learner, Start
from fedprompt.methods.classifying.clip import TEXT_PROMPTS, ClipMethod, ClipOptions, ClipTuning

if TYPE_CHECKING:
    from fedprompt.model.towers import Towers


class PromptFlOptions(ClipOptions):
    """The fleet's text prompt."""

    prompts: int = Field(default=4, ge=1, le=64)
    """The length of the text prompt."""

    presets: ClassVar[Presets] = {"paper": {"start": "random", "prompts": 16}}


class PromptFlTuning(ClipTuning):
    proximal: float = Field(default=0.0, ge=0)
    """FedProx's mu, the pull towards the global prompt."""


class PromptProxTuning(PromptFlTuning):
    proximal: float = Field(default=0.5, ge=0)


class PromptFl(ClipMethod[PromptFlOptions, PromptFlTuning]):
    """One text prompt, averaged over the devices."""

    name = "promptfl"
    options_type = PromptFlOptions
    tuning_type = PromptFlTuning

    def shapes(self, spec: ModelSpec, options: PromptFlOptions) -> Shapes:
        return {TEXT_PROMPTS: (options.prompts, spec.text_tower.width)}

    def learner(
        self, towers: Towers, options: PromptFlOptions, tuning: PromptFlTuning, start: Start
    ) -> Learner:
        from fedprompt.methods.promptfl.learner import ProximalLearner

        return ProximalLearner(self, towers, options, tuning, start, tuning.proximal)


class PromptProx(PromptFl):
    name = "promptprox"
    tuning_type = PromptProxTuning

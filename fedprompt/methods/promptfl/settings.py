"""The settings of PromptFL and PromptProx."""

from typing import ClassVar

from pydantic import Field

from fedprompt.core.records import Presets
from fedprompt.methods.classifying.clip import ClipOptions, ClipTuning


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

"""The settings of PromptFL and PromptProx."""

from pydantic import Field

from fedprompt.core.records import Record
from fedprompt.methods.base import ClassTuning


class PromptFlOptions(Record):
    prompts: int = Field(default=16, ge=1, le=64)


class PromptFlTuning(ClassTuning):
    proximal: float = Field(default=0.0, ge=0)  # FedProx's mu


class PromptProxTuning(PromptFlTuning):
    proximal: float = Field(default=0.5, ge=0)

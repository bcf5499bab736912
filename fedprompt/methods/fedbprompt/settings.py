"""FedBPrompt's settings."""

from typing import Literal

from pydantic import Field, model_validator

from fedprompt.core.records import Record
from fedprompt.methods.base import ReidTuning

_MAX_PROMPTS = 512


class PromptOptions(Record):
    """Prompts per block, in this order, and who may read them."""

    upper: int = Field(default=5, ge=0)
    mid: int = Field(default=5, ge=0)
    lower: int = Field(default=5, ge=0)
    holistic: int = Field(default=35, ge=0)
    mask: Literal["symmetric", "official", "none"] = "symmetric"

    @property
    def count(self) -> int:
        return self.upper + self.mid + self.lower + self.holistic

    @model_validator(mode="after")
    def _check_count(self) -> "PromptOptions":
        if not 1 <= self.count <= _MAX_PROMPTS:
            raise ValueError(f"the groups add up to {self.count} prompts; use 1 to {_MAX_PROMPTS}")
        return self


class Tuning(ReidTuning):
    loss: Literal["contrastive", "ce_triplet"] = "contrastive"
    learning_rate: float = Field(default=4e-3, gt=0, le=1)
    temperature: float = Field(default=0.1, gt=0)  # of the contrastive loss
    margin: float = Field(default=0.5, ge=0)  # of the triplet loss

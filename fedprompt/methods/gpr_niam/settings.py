"""GPR-NIAM's settings."""

from typing import Literal

from pydantic import Field

from fedprompt.core.records import Record
from fedprompt.methods.base import ClassTuning


class GprOptions(Record):
    prompts: int = Field(default=10, ge=1, le=64)
    mask: Literal["official", "paper", "causal"] = "official"
    reweighting: float = Field(default=0.5, ge=-10, le=10)  # the paper's lambda
    prototypes_per_class: int = Field(default=5, ge=1, le=100)
    refinement_epochs: int = Field(default=10, ge=0, le=1000)
    refinement_learning_rate: float = Field(default=1e-3, gt=0, le=10)


class GprTuning(ClassTuning):
    epochs: int = Field(default=10, ge=1, le=1000)
    weight_decay: float = Field(default=1e-3, ge=0)
    min_class_size: int = Field(default=5, ge=1)  # a smaller class sends no prototype

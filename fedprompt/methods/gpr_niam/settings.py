"""GPR-NIAM's settings."""

from typing import ClassVar, Literal

from pydantic import Field

from fedprompt.core.records import Presets
from fedprompt.methods.classifying.clip import ClipOptions, ClipTuning


class GprOptions(ClipOptions):
    """The prompt, its mask, and the aggregator's refinement."""

    prompts: int = Field(default=4, ge=1, le=64)
    """The length of the text prompt."""
    mask: Literal["official", "paper", "causal"] = "official"
    """As in the authors' code, as in their equation, or with no isolation."""
    reweighting: float = Field(default=2.0, ge=-10, le=10)
    """The paper's lambda, added to the end token's logits for the words. 0 for none."""
    prototypes_per_class: int = Field(default=5, ge=1, le=100)
    """How many a device sends."""
    refinement_epochs: int = Field(default=10, ge=0, le=1000)
    """The aggregator's passes over the prototypes. With 0, none is sent."""
    refinement_learning_rate: float = Field(default=0.3, gt=0, le=10)
    """That of those passes."""

    presets: ClassVar[Presets] = {
        "paper": {
            "start": "random",
            "prompts": 10,
            "reweighting": 0.5,
            "refinement_learning_rate": 1e-3,
        }
    }


class GprTuning(ClipTuning):
    epochs: int = Field(default=10, ge=1, le=1000)
    weight_decay: float = Field(default=1e-3, ge=0)
    min_class_size: int = Field(default=5, ge=1)
    """A class with fewer images sends no prototype."""

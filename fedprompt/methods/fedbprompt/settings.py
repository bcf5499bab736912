"""FedBPrompt's settings."""

import re
from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeAlias

from pydantic import Field, PositiveInt, field_validator, model_serializer, model_validator

from fedprompt.core.records import Presets, Record
from fedprompt.formats.prompts import MAX_SAMPLES
from fedprompt.methods.base import Reasons, ReidTuning

_MAX_PROMPTS = 512

Objective: TypeAlias = Literal["fedpav", "fedprox", "mixstyle", "fedreid", "dacs", "sscu"]


class PromptOptions(Record):
    """Prompts per block, in this order, who may read them, and how devices' work is joined."""

    upper: int = Field(default=5, ge=0)
    """Prompts in each block for the upper band of the body."""
    mid: int = Field(default=5, ge=0)
    """Those for the middle band."""
    lower: int = Field(default=5, ge=0)
    """Those for the lower band."""
    holistic: int = Field(default=35, ge=0)
    """Those that every patch reads. The four groups add up to 512 at most."""
    mask: Literal["symmetric", "official", "none"] = "symmetric"
    """Which prompts a patch reads: the holistic ones and its bands', the holistic ones only, or
    all."""
    start: Literal["gentle", "random"] = "gentle"
    """The first prompts. Gentle ones leave a trained backbone nearly as it is."""
    neck: int = Field(default=16, ge=0)
    """The neck's directions, or 0 for no neck."""
    rank: int = Field(default=0, ge=0, le=64)
    """That of a low-rank adapter in each block, or 0 for none. With starter prompts, it is 16."""
    max_weight: int = Field(default=500, ge=1, le=MAX_SAMPLES)
    """A device counts by its crops up to this, or the largest site would drown the rest."""

    presets: ClassVar[Presets] = {
        "paper": {
            "mask": "official",
            "start": "random",
            "neck": 0,
            "rank": 0,
            "max_weight": MAX_SAMPLES,
        }
    }

    @property
    def count(self) -> int:
        return self.upper + self.mid + self.lower + self.holistic

    @model_serializer(mode="wrap")
    def _without_a_rank_of_0(self, dump: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        """So that a fleet on an earlier bundle can upgrade one device at a time."""
        return {key: value for key, value in dump(self).items() if key != "rank" or value}

    @model_validator(mode="after")
    def _check_count(self) -> "PromptOptions":
        if not 1 <= self.count <= _MAX_PROMPTS:
            raise ValueError(f"the groups add up to {self.count} prompts; use 1 to {_MAX_PROMPTS}")
        return self


class LossSettings(ReidTuning):
    loss: Literal["contrastive", "ce_triplet"] = "contrastive"
    """Contrastive, or cross-entropy with a triplet loss."""
    features: Literal["centred", "standardised", "raw"] = "centred"
    """What is done to the features, over the batch, before the loss."""
    temperature: float = Field(default=0.1, gt=0)
    """That of the contrastive loss."""
    margin: float = Field(default=0.5, ge=0)
    """That of the triplet loss."""

    def unused(self) -> Reasons:
        of_the_other_loss = "margin" if self.loss == "contrastive" else "temperature"
        return super().unused() | {of_the_other_loss: f"the loss is {self.loss}"}


class Tuning(LossSettings):
    objective: Objective = "fedpav"
    """Plain averaging, or a baseline that adds to the loss."""
    optimiser: Literal["adam", "sgd"] = "adam"
    """It starts afresh each round."""
    learning_rate: float = Field(default=4e-3, gt=0, le=1)
    """That of the prompts. With no preset, it is 0.001 from starter prompts, and 0.002 on
    tracks."""
    adapter_learning_rate: float = Field(default=3e-4, gt=0, le=1)
    """That of the adapters, in a bundle that has them."""
    anneal: bool = False
    """Within each round, the rates warm up and then fall to 0. On tracks, it is on."""
    backbone_learning_rate: float = Field(default=3e-6, gt=0, le=1)
    """That of the weights, where an experiment trains them."""
    weight_decay: float = Field(default=0.0, ge=0)
    """The optimiser's weight decay."""
    halve_after: tuple[PositiveInt, ...] = ()
    """The rounds after which the rates halve."""

    presets: ClassVar[Presets] = {
        "paper": {
            "loss": "ce_triplet",
            "features": "raw",
            "optimiser": "sgd",
            "learning_rate": 1e-3,
            "backbone_learning_rate": 1e-3,
            "weight_decay": 5e-4,
            "halve_after": (20, 30),
            "steps": 200,
            "people_per_batch": 4,
            "crops_per_person": 4,
            "erase_probability": 0.5,
        }
    }

    @field_validator("halve_after", mode="before")
    @classmethod
    def _as_typed(cls, rounds: Any) -> Any:
        return re.findall(r"[^\s,;\[\]]+", str(rounds)) if isinstance(rounds, str | int) else rounds

    @model_validator(mode="after")
    def _check_loss(self) -> "Tuning":
        if self.objective in ("fedreid", "dacs", "sscu") and self.loss != "ce_triplet":
            raise ValueError(f"{self.objective} needs a classifier of people; set loss=ce_triplet")
        return self

"""What a method gives to export, serving, tuning and aggregation. Importing it loads no torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from pydantic import Field

from fedprompt.core.architecture import Architecture, Size
from fedprompt.core.records import Record
from fedprompt.core.tensorfile import Tensors

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fedprompt.model.vit import VisionTransformer


class TuningSettings(Record):
    """How one device tunes. A method extends this with its own settings."""

    steps: int = Field(default=15, ge=1, le=100_000)
    people_per_batch: int = Field(default=16, ge=2, le=1024)
    crops_per_person: int = Field(default=2, ge=2, le=64)
    erase_probability: float = Field(default=0.0, ge=0, le=1)


@dataclass(frozen=True, kw_only=True)
class Batch:
    images: Tensor  # (B, H, W, 3), uint8
    people: Tensor  # (B,), indices into the device's sorted people
    cameras: Tensor  # (B,)


class Learner(Protocol):
    """One device's tuning during one round."""

    def step(self, batch: Batch) -> float:
        """Take one optimiser step, and return the loss."""

    def upload(self) -> Tensors:
        """The tensors to send."""

    def local_state(self) -> Tensors:
        """The tensors to keep on the device for the next round."""


Options = TypeVar("Options", bound=Record)
Tuning = TypeVar("Tuning", bound=TuningSettings)


class Method(ABC, Generic[Options, Tuning]):
    """`options` say how prompts are read, and travel with them. `tuning` is a device's own."""

    name: str
    options_type: type[Options]
    tuning_type: type[Tuning]

    @abstractmethod
    def default_size(self, native: Architecture) -> Size:
        """The input size when the user gives none."""

    @abstractmethod
    def shapes(self, architecture: Architecture, options: Options) -> dict[str, tuple[int, ...]]:
        """The name and shape of every tensor that is trained and sent."""

    @abstractmethod
    def engine_inputs(
        self, architecture: Architecture, options: Options, tensors: Tensors | None
    ) -> Tensors:
        """The graph's inputs other than images. Without tensors, those of the bare backbone."""

    @abstractmethod
    def network(self, backbone: VisionTransformer) -> nn.Module:
        """The module to export. It takes images, then the engine inputs in their order."""

    @abstractmethod
    def first_tensors(self, backbone: VisionTransformer, options: Options, seed: int) -> Tensors:
        """What a run starts from."""

    @abstractmethod
    def learner(
        self,
        backbone: VisionTransformer,
        options: Options,
        tuning: Tuning,
        *,
        tensors: Tensors,
        local_state: Tensors,
        people: Sequence[str],
    ) -> Learner:
        """Start a round from the global tensors and what the device kept from its last one."""

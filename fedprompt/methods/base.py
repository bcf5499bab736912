"""What a method gives to export, serving, tuning and aggregation. Importing it loads no torch."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

import numpy as np
from pydantic import Field, model_validator

from fedprompt.core.architecture import Architecture, ModelSpec, Size
from fedprompt.core.machine import Resources
from fedprompt.core.progress import Cancelled
from fedprompt.core.records import Record
from fedprompt.formats.bundle import Identity, Shapes
from fedprompt.formats.compression import Encoding
from fedprompt.formats.prompts import Update
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.averaging import Contribution
from fedprompt.protocol.secure.messages import MAX_DEVICES, threshold_of

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fedprompt.model.towers import Towers

_MAX_STEPS = 100_000
_LEAST_STEPS = 10  # that `epochs_at_most` leaves
_WARM_UP = 0.08  # of an annealed round
_OVERNIGHT_SHARE = 0.5
_OVERNIGHT_LENGTH = {"steps": 200, "epochs_at_most": 2}
_ADDED_LATER = (
    *("privacy_shared_by", "share", "epochs_at_most", "adapter_learning_rate", "anneal"),
    *("quiet_s", "hours_a_day", "rounds_per_track"),
)

Head: TypeAlias = Callable[[np.ndarray], np.ndarray]  # what follows the graph, on its features
Reasons: TypeAlias = dict[str, str]  # by a setting's name, why it has no effect


class TuningSettings(Resources):
    """How one device tunes. A method extends one of the two kinds below."""

    erase_probability: float = Field(default=0.0, ge=0, le=1)
    """The chance that a part of an image is erased."""
    encoding: Encoding = "fp32"
    """The type in which updates are sent. With adapters, it is int8."""
    share: float = Field(default=1.0, gt=0, le=1)
    """How much of what the device learns goes to the fleet. The rest stays its own. On tracks, it
    is 0.5."""
    privacy_noise: float = Field(default=0.0, ge=0)
    """The noise's standard deviation, in clip lengths. 0 turns privacy off."""
    privacy_clip: float = Field(default=1.0, gt=0)
    """The longest change that is sent, as an L2 norm."""
    privacy_epsilon: float = Field(default=8.0, gt=0)
    """The privacy budget. A device stops tuning short of it."""
    privacy_delta: float = Field(default=1e-5, gt=0, lt=1)
    """The budget's delta."""
    privacy_shared_by: int = Field(default=1, ge=1, le=threshold_of(MAX_DEVICES))
    """In secure rounds, how many devices' parts add up to the noise."""

    @model_validator(mode="after")
    def _check_privacy(self) -> TuningSettings:
        given = sorted(key for key in self.model_fields_set if key.startswith("privacy_"))
        if given and "privacy_noise" not in given:
            raise ValueError(f"{given[0]} does nothing by itself; set privacy_noise too")
        if self.privacy_shared_by > 1 and self.encoding != "fp32":
            raise ValueError("rounding would come before the noise is whole; set encoding=fp32")
        return self

    @property
    def own_noise(self) -> float:
        """The standard deviation of what this device adds to each value."""
        return self.privacy_noise * self.privacy_clip / math.sqrt(self.privacy_shared_by)

    def as_stored(self) -> str:
        """JSON, the same as earlier releases stored for the same settings."""
        fields = type(self).model_fields
        absent = {n for n in _ADDED_LATER if n in fields and getattr(self, n) == fields[n].default}
        return self.model_dump_json(exclude=absent)

    def step_count(self, samples: int) -> int:
        raise NotImplementedError

    def unused(self) -> Reasons:
        """The settings that the values of the others leave without effect."""
        if self.privacy_noise:
            return {}
        names = ("privacy_clip", "privacy_epsilon", "privacy_delta", "privacy_shared_by")
        return dict.fromkeys(names, "privacy_noise is 0, which turns privacy off")


class TrackTuning(TuningSettings):
    """When a device learns from its cameras, in a run without end."""

    quiet_s: float = Field(default=20.0, ge=0, le=86_400)
    """It tunes only once nobody has been in view for so many seconds. 0 tunes at any time."""
    hours_a_day: float = Field(default=4.0, gt=0, le=24)
    """It begins no round once it has tuned for so long in the last 24 hours."""
    rounds_per_track: int = Field(default=40, ge=1, le=10_000)
    """It rests once its tracks have had so many rounds, until new ones come."""


class ReidTuning(TrackTuning):
    steps: int = Field(default=10, ge=1, le=_MAX_STEPS)
    """Steps in a round. On tracks it is 200, cut short by `epochs_at_most` and the deadline."""
    epochs_at_most: float | None = Field(default=None, gt=0, le=1000)
    """Passes over the crops after which a round ends early. On tracks, it is 2 unless `steps` is
    set."""
    people_per_batch: int = Field(default=16, ge=2, le=1024)
    """People in a batch."""
    crops_per_person: int = Field(default=2, ge=2, le=64)
    """Crops of each, from different cameras where possible."""

    def step_count(self, samples: int) -> int:
        if self.epochs_at_most is None:
            return self.steps
        batch = self.people_per_batch * self.crops_per_person
        return min(self.steps, max(_LEAST_STEPS, round(self.epochs_at_most * samples / batch)))


def with_long_rounds(tuning: Mapping[str, Any]) -> Mapping[str, Any]:
    """`ReidTuning` as typed, and the defaults for a device that has all night."""
    return {"share": _OVERNIGHT_SHARE, **({} if "steps" in tuning else _OVERNIGHT_LENGTH), **tuning}


def annealed(progress: float) -> float:
    """The share of its peak that a rate has, once that share of a round is over."""
    return min(progress / _WARM_UP, 1) * (1 - progress)


class ClassTuning(TuningSettings):
    epochs: int = Field(default=1, ge=1, le=1000)
    """Passes over the device's images in a round."""
    steps: int | None = Field(default=None, ge=1, le=_MAX_STEPS)
    """Steps in a round, in place of `epochs`."""
    batch_size: int = Field(default=32, ge=1, le=4096)
    """Images in a batch."""
    optimiser: Literal["sgd", "adam"] = "sgd"
    """It starts afresh each round."""
    learning_rate: float = Field(default=1e-3, gt=0, le=10)
    """That of the prompts."""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """That of SGD."""
    weight_decay: float = Field(default=0.0, ge=0)
    """The optimiser's weight decay."""

    def step_count(self, samples: int) -> int:
        return self.steps or self.epochs * math.ceil(samples / self.batch_size)

    def rate_of(self, tensor: str) -> float:
        return self.learning_rate

    def unused(self) -> Reasons:
        reasons = super().unused()
        if self.steps:
            reasons["epochs"] = "steps is set in its place"
        if self.optimiser != "sgd":
            reasons["momentum"] = f"it is SGD's, and the optimiser is {self.optimiser}"
        return reasons


@dataclass(frozen=True)
class Proxies:
    """Embeddings of a batch's people from other devices' cameras, each less its camera's mean."""

    vectors: Tensor  # (M, E)
    labels: Tensor  # (M,)


@dataclass(frozen=True, kw_only=True)
class Batch:
    inputs: Tensor  # uint8 (B, H, W, 3), or the engine's features for a method that caches them
    labels: Tensor  # (B,), indices into Start.names
    cameras: Tensor | None = None  # (B,), for crops of people
    proxies: Proxies | None = None


@dataclass(frozen=True, kw_only=True)
class Start:
    """What a device begins a round with."""

    tensors: Tensors  # the global ones
    local_state: Tensors  # what it kept from its last round, and its class prior
    names: Sequence[str]  # its own people, or all of the bundle's classes
    rng: np.random.Generator
    round: int = 1


class Learner(ABC):
    """One device's tuning during one round."""

    def survey(self, batches: Iterable[Batch]) -> None:  # noqa: B027 (optional)
        """Look at each example once, without augmentation, before the first step."""

    def advance_to(self, progress: float) -> None:  # noqa: B027 (optional)
        """Hear before each step what share of the round is over."""

    @abstractmethod
    def step(self, batch: Batch) -> float:
        """Take one optimiser step, and return the loss."""

    @abstractmethod
    def upload(self) -> Tensors:
        """The tensors to send."""

    @abstractmethod
    def local_state(self) -> Tensors:
        """The tensors to keep on the device."""


@dataclass(frozen=True, kw_only=True)
class AggregationContext:
    """What a server step may use, beside the average."""

    spec: ModelSpec
    previous: Tensors  # the global ones that the round began with
    updates: Callable[[], Iterable[Update]]  # each call reads them anew; not in a secure round
    totals: Callable[[], Tensors]  # the sums of what `Method.totalled` gives for each update
    towers: Callable[[], Towers]  # imports torch
    rng: np.random.Generator
    cancelled: Cancelled


Options = TypeVar("Options", bound=Record)
Tuning = TypeVar("Tuning", bound=TuningSettings)


class Method(ABC, Generic[Options, Tuning]):
    """`options` are the fleet's, and travel with the prompts. `tuning` is a device's own.

    Modules that need torch are imported inside `network`, `learner` and the like.
    """

    name: str
    options_type: type[Options]
    tuning_type: type[Tuning]
    default_backbone = "facebook/dinov2-small"
    default_rounds: int | None = None
    fixed_at_export: tuple[str, ...] = ()  # options that only decide the first tensors
    unstated_options: Mapping[str, str] = {}  # what a stored file means by leaving one out
    untuned: tuple[str, ...] = ()  # tensors that the optimiser leaves alone
    sent_whole: tuple[str, ...] = ()  # tensors of which a device's `share` keeps nothing back
    symmetric: tuple[str, ...] = ()  # matrices of a contribution, of which half is enough
    needs_torch = True  # to tune
    uses_text = False
    caches_features = False  # its prompts leave the image tower alone, so one pass is enough

    @abstractmethod
    def default_size(self, native: Architecture) -> Size:
        """The input size when the user gives none."""

    @abstractmethod
    def shapes(self, spec: ModelSpec, options: Options) -> Shapes:
        """The name and shape of every global tensor."""

    def update_shapes(self, spec: ModelSpec, options: Options) -> Shapes:
        """Those of the largest update."""
        return self.shapes(spec, options)

    def identity(self, spec: ModelSpec, options: Options, weights_sha256: str) -> Identity:
        return Identity(
            **dict(spec),
            weights_sha256=weights_sha256,
            method=self.name,
            shapes=self.shapes(spec, options),
            update_shapes=self.update_shapes(spec, options),
        )

    def careful(self, tuning: Mapping[str, Any]) -> Mapping[str, Any]:
        """Settings as typed, and the defaults for trained prompts or for labels that may err."""
        return tuning

    def overnight(self, tuning: Mapping[str, Any]) -> Mapping[str, Any]:
        """Settings as typed, and the defaults for a device that learns from its cameras."""
        return tuning

    def unused_settings(self, options: Options, tuning: Tuning) -> Reasons:
        """The options and tuning settings that change nothing, beside the others' values."""
        reasons = tuning.unused()
        if self.caches_features:
            names = ("erase_probability", "precision", "low_memory")
            reasons |= dict.fromkeys(names, f"{self.name} tunes on the engine's image features")
        return reasons

    def check(self, towers: Towers, options: Options) -> None:
        """Refuse, before the export, a model or options that the method cannot work with."""

    @abstractmethod
    def first_tensors(self, towers: Towers, options: Options, seed: int) -> Tensors:
        """What a run starts from."""

    def starts_gently(self, options: Options) -> bool:
        """Whether the first tensors are about as good as the backbone without them."""
        return True

    @abstractmethod
    def network(self, towers: Towers) -> nn.Module:
        """The image graph to export. It takes images, then the engine inputs in their order."""

    @abstractmethod
    def engine_inputs(
        self, spec: ModelSpec, options: Options, tensors: Tensors | None, local_state: Tensors
    ) -> Tensors:
        """The image graph's other inputs. Without tensors, those that give the bare backbone."""

    def neck(self, tensors: Tensors) -> Head | None:
        """What turns the graph's features into embeddings, before they get unit length."""
        return None

    @abstractmethod
    def learner(self, towers: Towers, options: Options, tuning: Tuning, start: Start) -> Learner:
        """Begin a device's round."""

    def contribution(self, options: Options, tensors: Tensors, samples: int) -> Contribution:
        """What is averaged of an update's global tensors, and with what weight."""
        return Contribution(samples, tensors)

    def totalled(self, spec: ModelSpec, tensors: Tensors) -> Tensors:
        """What the server step needs of an update's prototypes, in a form that adds up.

        The shapes are the same for every update. Whole numbers are counts, below 2**16.
        """
        return {}

    def why_not_secure(self, options: Options) -> str | None:
        """The cause and the remedy, if the server step needs more than sums."""
        return None

    def server_step(
        self, options: Options, context: AggregationContext, averaged: Tensors
    ) -> Tensors:
        """The next global tensors, from the average of the contributions."""
        return averaged

    def aggregates_with_torch(self, options: Options) -> bool:
        return False

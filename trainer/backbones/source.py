"""A backbone as its library published it, and the steps that every importer shares."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedprompt.core.architecture import (
    Activation,
    Architecture,
    Interpolation,
    Size,
    TextArchitecture,
)
from fedprompt.core.errors import FedPromptError, brief_list, first_line
from fedprompt.model.vit import ACTIVATIONS, VisionTransformer

Weights: TypeAlias = dict[str, Tensor]

_MAX_RELATIVE_ERROR = 1e-3


@dataclass(frozen=True, kw_only=True)
class TextTower:
    architecture: TextArchitecture
    weights: Weights
    tokenizer_json: str


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """Weights under the compact model's names, at the input size they were trained for."""

    name: str
    architecture: Architecture
    weights: Weights
    antialias_positions: bool  # how its own library resizes the position grid
    reid_size: Size | None = None  # if it was trained for ReID, the size to keep by default
    load_text: Callable[[], TextTower] | None = None  # converted only for methods that use text

    @classmethod
    def random(cls, name: str, architecture: Architecture, seed: int = 0) -> "Backbone":
        """Untrained weights, for measuring speed and for tests."""
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            weights = VisionTransformer(architecture).state_dict()
        return cls(name=name, architecture=architecture, weights=weights, antialias_positions=True)

    @property
    def short_name(self) -> str:
        """The name without a local path's folders, which a fleet has no need to learn."""
        path = Path(self.name).expanduser()
        return path.resolve().name if path.exists() else self.name

    def build(self, size: Size | None = None, stride: int | None = None) -> VisionTransformer:
        native = self.architecture
        size, stride = size or native.size, stride or native.stride
        if min(size) < native.patch or not 1 <= stride <= native.patch:
            raise FedPromptError(
                f"{self.name} has {native.patch}-pixel patches, which size {size[0]}x{size[1]} "
                f"with stride {stride} does not suit. Use sides of {native.patch} or more, "
                f"and a stride from 1 to {native.patch}."
            )
        target = native.model_copy(update={"size": size, "stride": stride})
        positions = self.weights["positions"]
        if target.grid != native.grid:
            plane = positions.T.reshape(1, -1, *native.grid)  # (N, D) -> (1, D, rows, columns)
            plane = F.interpolate(
                plane, target.grid, mode="bicubic", antialias=self.antialias_positions
            )
            positions = plane.flatten(2)[0].T.contiguous()
        return VisionTransformer.from_weights(target, {**self.weights, "positions": positions})

    def text_tower(self, method: str) -> TextTower:
        if self.load_text is None:
            raise FedPromptError(
                f"{method} needs both towers of a CLIP model in open_clip's format, which "
                f"{self.name} is not. Choose one such as --backbone ViT-B-16:openai."
            )
        return self.load_text()

    def digest(self, text: TextTower | None = None) -> str:
        """Taken before any resizing, whose last bits differ between machines."""
        digest = hashlib.sha256()
        for name, tensor in [
            *sorted(self.weights.items()),
            *sorted(text.weights.items() if text else ()),
        ]:
            digest.update(name.encode())
            digest.update(tensor.contiguous().numpy().tobytes())
        return digest.hexdigest()


class Renamer:
    """Moves a library's tensors to our names. Whatever is left over is a feature we lack."""

    def __init__(self, name: str, source: Mapping[str, Tensor]) -> None:
        self._name = name
        self._source = dict(source)
        self.weights: Weights = {}

    def has(self, key: str) -> bool:
        return key in self._source

    def take(self, key: str) -> Tensor:
        if key not in self._source:
            refuse(self._name, f"it has no tensor {key!r}")
        return self._source.pop(key).detach().float()

    def drop(self, *prefixes: str) -> None:
        self._source = {k: v for k, v in self._source.items() if not k.startswith(prefixes)}

    def layer(self, ours: str, theirs: str, scale: str = "") -> None:
        """Move a weight and its bias, folding in the LayerScale `scale` if there is one."""
        weight, bias = self._weight_and_bias(f"{theirs}.")
        if self.has(scale):
            gamma = self.take(scale)
            weight, bias = weight * gamma[:, None], bias * gamma
        self.put(ours, weight, bias)

    def fused_qkv(self, attention: str, prefix: str) -> None:
        weight, bias = self._weight_and_bias(prefix)
        for part, *rows in zip(
            ("query", "key", "value"), weight.chunk(3), bias.chunk(3), strict=True
        ):
            self.put(f"{attention}.{part}", *(tensor.clone() for tensor in rows))

    def put(self, ours: str, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weights[f"{ours}.weight"] = weight.contiguous()
        self.weights[f"{ours}.bias"] = torch.zeros(len(weight)) if bias is None else bias

    def tokens(self, prefix: Tensor, positions: Tensor, patches: int) -> None:
        """Position rows ahead of the patches' belong to the first prefix tokens."""
        leading = len(positions) - patches
        if not 0 <= leading <= len(prefix):
            refuse(self._name, f"it has {len(positions)} positions for {patches} patches")
        self.weights["prefix"] = torch.cat(
            [prefix[:leading] + positions[:leading], prefix[leading:]]
        )
        self.weights["positions"] = positions[leading:].clone()

    def finish(self, architecture: Architecture, *, antialias_positions: bool) -> Backbone:
        self.check_fit(lambda: VisionTransformer(architecture))
        return Backbone(
            name=self._name,
            architecture=architecture,
            weights=self.weights,
            antialias_positions=antialias_positions,
        )

    def check_all_taken(self) -> None:
        if self._source:
            refuse(self._name, f"it has extra tensors: {brief_list(sorted(self._source), 3)}")

    def check_fit(self, make_model: Callable[[], nn.Module]) -> None:
        self.check_all_taken()
        with torch.device("meta"):
            expected = make_model().state_dict()
        if wrong := _misfits(expected, self.weights):
            refuse(self._name, f"its settings give other shapes for {brief_list(wrong, 3)}")

    def _weight_and_bias(self, prefix: str) -> tuple[Tensor, Tensor]:
        weight = self.take(f"{prefix}weight")
        has_bias = self.has(f"{prefix}bias")
        return weight, self.take(f"{prefix}bias") if has_bias else torch.zeros(len(weight))


def refuse(name: str, reason: str) -> NoReturn:
    raise FedPromptError(
        f"{name} is not a plain ViT that fedprompt can express: {reason}. "
        "Choose a ViT, DeiT, DINO, DINOv2 or CLIP backbone (see docs/reference/models.md)."
    )


def load_error(name: str, error: Exception) -> FedPromptError:
    return FedPromptError(
        f"Cannot load {name}: {first_line(error)}. Check the name and the connection to the "
        "model hub, or give a complete local model folder."
    )


def load_exactly(name: str, architecture: str, model: nn.Module, weights: Weights) -> None:
    """Put a user's checkpoint into a library's model, with nothing missing or left over."""
    if wrong := _misfits(model.state_dict(), weights):
        raise FedPromptError(
            f"{name} does not fit {architecture}: {brief_list(wrong, 3)} differ. "
            "Give the architecture that it was trained with as --architecture."
        )
    model.load_state_dict(weights)


def identify_activation(name: str, module: nn.Module) -> Activation:
    """Recognise an activation by what it computes; libraries have many classes for each."""
    probe = torch.linspace(-4, 4, 33)
    for activation, function in ACTIVATIONS.items():
        if torch.allclose(module(probe.clone()), function(probe), atol=1e-5):
            return activation
    refuse(name, f"its activation is {type(module).__name__}")


def nearest_interpolation(name: object) -> Interpolation:
    return "bilinear" if name == "bilinear" else "bicubic"


def check_against_library(backbone: Backbone, library: Callable[[Tensor], Tensor]) -> Backbone:
    """The last guard: a difference that no setting or tensor revealed still shows in the output."""
    model = backbone.build()
    shape = (1, *backbone.architecture.size, 3)
    image = torch.randint(256, shape, generator=torch.Generator().manual_seed(0)).to(torch.uint8)
    with torch.no_grad():
        require_same_output(backbone.name, model(image), library(model.normalise(image)))
    return backbone


def require_same_output(name: str, ours: Tensor, theirs: Tensor) -> None:
    if ours.shape != theirs.shape:
        refuse(name, f"its output has shape {tuple(theirs.shape)}")
    error = float((ours - theirs).norm() / theirs.norm())
    if not error <= _MAX_RELATIVE_ERROR:
        refuse(name, f"the imported model's output is {error:.1%} off the library's")


def _misfits(expected: Mapping[str, Tensor], found: Mapping[str, Tensor]) -> list[str]:
    shapes = [{(key, value.shape) for key, value in side.items()} for side in (expected, found)]
    return sorted({key for key, _ in shapes[0] ^ shapes[1]})

"""Everything about a backbone but its weights."""

import re
from typing import Literal, TypeAlias

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import Record

BLOCKED = -1e4  # in an attention mask: enough for a weight of exactly 0, and finite in float16

Size: TypeAlias = tuple[PositiveInt, PositiveInt]  # height, width
Activation: TypeAlias = Literal["gelu", "gelu_tanh", "quick_gelu"]
Pooling: TypeAlias = Literal["class_token", "norm_then_mean", "mean_then_norm"]
Interpolation: TypeAlias = Literal["bicubic", "bilinear"]


class Transformer(Record):
    """The sizes that an image tower and a text tower both have."""

    width: PositiveInt
    depth: PositiveInt
    heads: PositiveInt
    mlp_width: PositiveInt
    norm_eps: PositiveFloat = 1e-6
    activation: Activation = "gelu"


class Architecture(Transformer):
    """The image tower, with its preprocessing."""

    patch: PositiveInt
    stride: PositiveInt
    size: Size
    prefix_tokens: NonNegativeInt = 1  # the class token, then any registers
    input_norm: bool = False  # CLIP's LayerNorm ahead of the first block
    pooling: Pooling = "class_token"
    projection: PositiveInt | None = None
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.5, 0.5, 0.5)
    interpolation: Interpolation = "bicubic"
    resize: Literal["stretch", "crop"] = "stretch"  # to an image of another shape

    @property
    def grid(self) -> tuple[int, int]:
        """Rows and columns of patches."""
        return patch_grid(self.size, self.patch, self.stride)

    @property
    def tokens(self) -> int:
        return self.prefix_tokens + self.grid[0] * self.grid[1]

    @property
    def embedding_width(self) -> int:
        return self.projection or self.width


class Preprocessing(Record):
    """How a published model takes its pixels. Mean and std are of 0 to 255, in its own order."""

    channels: Literal["rgb", "bgr"]
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1, 1, 1)
    layout: Literal["nchw", "nhwc"] = "nchw"
    interpolation: Interpolation = "bilinear"


class FixedModel(Preprocessing):
    """A ReID model that came as a graph, with no weights for a transformer in torch."""

    size: Size
    embedding_width: PositiveInt
    prompted_channels: NonNegativeInt = 0
    resize: Literal["stretch"] = "stretch"


ImageModel: TypeAlias = Architecture | FixedModel


class TextArchitecture(Transformer):
    """CLIP's text tower."""

    vocabulary: PositiveInt
    context: PositiveInt
    projection: PositiveInt
    logit_scale: PositiveFloat  # multiplies the cosine of an image and a text


class ModelSpec(Record):
    """All that a method knows of a model without loading it."""

    architecture: Architecture
    text: TextArchitecture | None = None
    classes: tuple[str, ...] = ()

    @property
    def text_tower(self) -> TextArchitecture:
        assert self.text, "only methods that use text ask for it"
        return self.text


def patch_grid(size: Size, patch: int, stride: int) -> tuple[int, int]:
    return (size[0] - patch) // stride + 1, (size[1] - patch) // stride + 1


def parse_size(text: str) -> Size:
    side = r"([1-9]\d{0,4})"
    match = re.fullmatch(
        rf"{side}(?:\s*[x\N{{MULTIPLICATION SIGN}},*]\s*{side})?", text.strip().lower()
    )
    if not match:
        raise FedPromptError(f"{text!r} is not a size. Write HEIGHTxWIDTH, such as 256x128.")
    return int(match[1]), int(match[2] or match[1])

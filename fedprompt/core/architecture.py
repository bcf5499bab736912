"""Everything about a backbone but its weights."""

from typing import Literal, TypeAlias

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from fedprompt.core.records import Record

Size: TypeAlias = tuple[PositiveInt, PositiveInt]  # height, width
Activation: TypeAlias = Literal["gelu", "gelu_tanh", "quick_gelu"]
Pooling: TypeAlias = Literal["class_token", "norm_then_mean", "mean_then_norm"]
Interpolation: TypeAlias = Literal["bicubic", "bilinear"]


class Architecture(Record):
    width: PositiveInt
    depth: PositiveInt
    heads: PositiveInt
    mlp_width: PositiveInt
    patch: PositiveInt
    stride: PositiveInt
    size: Size
    prefix_tokens: NonNegativeInt = 1  # the class token, then any registers
    norm_eps: PositiveFloat = 1e-6
    activation: Activation = "gelu"
    input_norm: bool = False  # CLIP's LayerNorm ahead of the first block
    pooling: Pooling = "class_token"
    projection: PositiveInt | None = None
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.5, 0.5, 0.5)
    interpolation: Interpolation = "bicubic"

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


def patch_grid(size: Size, patch: int, stride: int) -> tuple[int, int]:
    return (size[0] - patch) // stride + 1, (size[1] - patch) // stride + 1

"""PEP-FedPT's settings."""

from pydantic import Field

from fedprompt.core.records import Record
from fedprompt.methods.classifying.base import LinearTuning

CLASS_MEANS = "class_means"  # the global prototypes: (classes, mixing blocks, D), zero if unseen


class PepOptions(Record):
    prompts: int = Field(default=1, ge=1, le=512)
    """How many shared prompts there are."""
    mixing: bool = True
    """Whether class prompts are mixed in. Off, it is an ablation."""
    prior: bool = True
    """Whether the device's class prior weighs that mix. Off, it is an ablation."""
    centring: bool = True
    """Take the mean prototype off both sides before the cosine."""
    temperature: float = Field(default=0.1, ge=0.001, le=100)
    """That of the mixing weights."""
    prototype_momentum: float = Field(default=0.5, ge=0, lt=1)
    """How much of a class's prototype stays from round to round."""


class PepTuning(LinearTuning):
    # Only the few devices that hold a class move its prompt, and averaging thins that out.
    class_learning_rate: float = Field(default=0.1, gt=0, le=1000)
    """That of the class prompts."""
    min_class_size: int = Field(default=5, ge=1)
    """A class with fewer images sends no prototype."""

    def rate_of(self, tensor: str) -> float:
        return self.class_learning_rate if tensor == "class_prompts" else super().rate_of(tensor)


def mixing_blocks(depth: int) -> list[int]:
    """Indices of the paper's blocks 5, 6 and 7 of 12, scaled to the depth.

    Not the first, where the class token has yet to see the image: rounding would decide the mix.
    """
    return sorted({min(max(round(block * depth / 12), 2), depth) - 1 for block in (5, 6, 7)})

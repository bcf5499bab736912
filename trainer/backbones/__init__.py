"""Any plain ViT, from wherever it is published, as one compact model."""

from typing import TYPE_CHECKING, Any

from fedprompt.trainer.backbones.source import Backbone

if TYPE_CHECKING:
    from fedprompt.trainer.backbones.resolve import load_backbone

__all__ = ["Backbone", "load_backbone"]


def __getattr__(name: str) -> Any:
    """Only loading needs timm and open_clip, which a Jetson that checks itself may lack."""
    if name != "load_backbone":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fedprompt.trainer.backbones.resolve import load_backbone

    return load_backbone

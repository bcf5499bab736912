"""Any plain ViT, from wherever it is published, as one compact model."""

from fedprompt.trainer.backbones.resolve import load_backbone
from fedprompt.trainer.backbones.source import Backbone

__all__ = ["Backbone", "load_backbone"]

"""The device: serving, scoring, tuning, and its side of a round. Importing it loads no torch."""

from typing import TYPE_CHECKING

from fedprompt.core.errors import require_extra
from fedprompt.edge_runtime.device import Device
from fedprompt.edge_runtime.inference.camera_embedder import CameraEmbedder
from fedprompt.edge_runtime.inference.classifier import Classifier
from fedprompt.edge_runtime.inference.embedder import Embedder

if TYPE_CHECKING:
    from fedprompt.edge_runtime.gallery import Gallery

__all__ = ["CameraEmbedder", "Classifier", "Device", "Embedder", "Gallery"]


def __getattr__(name: str) -> type:
    """`Gallery` needs an extra, so it is imported when it is asked for."""
    if name != "Gallery":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra("gallery", "A gallery")
    from fedprompt.edge_runtime.gallery import Gallery

    return Gallery

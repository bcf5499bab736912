"""The device: serving, scoring, tuning, and its side of a round. Importing it loads no torch."""

from importlib import import_module
from typing import TYPE_CHECKING

from fedprompt.core.errors import require_extra

if TYPE_CHECKING:
    from fedprompt.edge_runtime.device import Device
    from fedprompt.edge_runtime.gallery import Gallery
    from fedprompt.edge_runtime.inference.camera_embedder import CameraEmbedder
    from fedprompt.edge_runtime.inference.classifier import Classifier
    from fedprompt.edge_runtime.inference.embedder import Embedder

__all__ = ["CameraEmbedder", "Classifier", "Device", "Embedder", "Gallery"]

_MODULES = {
    "CameraEmbedder": "inference.camera_embedder",
    "Classifier": "inference.classifier",
    "Device": "device",
    "Embedder": "inference.embedder",
    "Gallery": "gallery",
}


def __getattr__(name: str) -> type:
    """Import a class when it is asked for, so that reading a config loads no engine or cipher."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "Gallery":
        require_extra("gallery", "A gallery")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

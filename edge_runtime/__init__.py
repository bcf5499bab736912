"""The device: serving, scoring, tuning, and its side of a round. Importing it loads no torch."""

from fedprompt.edge_runtime.camera import CameraEmbedder
from fedprompt.edge_runtime.classifier import Classifier
from fedprompt.edge_runtime.device import Device
from fedprompt.edge_runtime.embedder import Embedder

__all__ = ["CameraEmbedder", "Classifier", "Device", "Embedder"]

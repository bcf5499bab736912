"""Finding people in frames, with an ONNX detector of any family in `presets.py`."""

from fedprompt.edge_runtime.video.detectors.detector import Detector

__all__ = ["Detector"]

"""Finding people in frames, with an ONNX detector of any family in `presets.py`."""

from typing import TYPE_CHECKING

from fedprompt.edge_runtime.video.detectors.presets import FORMATS, check_format, check_score

if TYPE_CHECKING:
    from fedprompt.edge_runtime.video.detectors.detector import Detector

__all__ = ["FORMATS", "Detector", "check_format", "check_score"]


def __getattr__(name: str) -> type:
    """`Detector` needs the video extra, which checking a setting does not."""
    if name != "Detector":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fedprompt.edge_runtime.video.detectors.detector import Detector

    return Detector

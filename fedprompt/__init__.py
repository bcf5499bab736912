"""Federated prompt tuning for person re-identification on edge cameras."""

import os

from fedprompt.core.errors import FedPromptError

__all__ = ["FedPromptError"]
__version__ = "0.3.0"

# ONNX Runtime reports to Microsoft from the moment it is imported, unless this is set by then.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

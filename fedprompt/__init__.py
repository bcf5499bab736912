"""Federated prompt tuning for person re-identification on edge cameras."""

from fedprompt.core.errors import FedPromptError

__all__ = ["FedPromptError"]
__version__ = "0.1.0"

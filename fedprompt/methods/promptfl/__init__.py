"""Baselines for the CLIP methods: PromptFL averages one text prompt; PromptProx tethers it."""

from fedprompt.methods.promptfl.method import PromptFl, PromptProx

__all__ = ["PromptFl", "PromptProx"]

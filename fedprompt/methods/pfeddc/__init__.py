"""pFedDC: global and local prompts in both CLIP towers (Zhang et al., arXiv 2506.21144)."""

from fedprompt.methods.pfeddc.method import PFedDc

__all__ = ["PFedDc"]

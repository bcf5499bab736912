"""FedBPrompt: deep prompts tied to bands of the body (Xu et al., CVPR 2026)."""

from fedprompt.methods.fedbprompt.method import FedBPrompt

__all__ = ["FedBPrompt"]

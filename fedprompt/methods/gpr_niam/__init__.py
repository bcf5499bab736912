"""GPR-NIAM: an isolated text prompt, refined from prototypes (Qi et al., arXiv 2509.22700)."""

from fedprompt.methods.gpr_niam.method import GprNiam

__all__ = ["GprNiam"]

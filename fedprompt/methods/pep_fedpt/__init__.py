"""PEP-FedPT: class prompts mixed for each image (Yashwanth et al., arXiv 2510.25372)."""

from fedprompt.methods.pep_fedpt.method import PepFedPt

__all__ = ["PepFedPt"]

"""PEP-FedPT's baselines: a linear head, alone or with visual prompts (Jia et al., ECCV 2022)."""

from fedprompt.methods.vpt.method import FedVpt, FedVptDeep, HeadOnly

__all__ = ["FedVpt", "FedVptDeep", "HeadOnly"]

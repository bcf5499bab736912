"""Baselines that keep nothing more than FedPav does."""

from functools import cached_property

import torch
from torch import Tensor

from fedprompt.methods.base import Batch
from fedprompt.methods.fedbprompt.learner import PromptLearner

_PROXIMITY = 0.3
_MIX_PROBABILITY, _MIX_BETA, _MIX_EPS = 0.5, 0.1, 1e-6


class FedProx(PromptLearner):
    """Li et al., MLSys 2020: a pull towards the global tensors."""

    def objective(self, batch: Batch) -> tuple[Tensor, Tensor]:
        loss, features = super().objective(batch)
        drift = sum((self.model.tensors[n] - t).square().sum() for n, t in self._global.items())
        return loss + _PROXIMITY / 2 * drift, features

    @cached_property
    def _global(self) -> dict[str, Tensor]:
        return {name: self.towers.tensor(self.start.tensors[name]) for name in self.model.tensors}


class MixStyle(PromptLearner):
    """Zhou et al., ICLR 2021: each image's token statistics are blended with another's."""

    def objective(self, batch: Batch) -> tuple[Tensor, Tensor]:
        rng, count = self.start.rng, len(batch.inputs)
        if rng.random() >= _MIX_PROBABILITY:
            return super().objective(batch)
        shares = self.towers.tensor(rng.beta(_MIX_BETA, _MIX_BETA, count).astype("float32"))
        partners = self.towers.tensor(rng.permutation(count))
        features = self.model.restyled_features(
            batch.inputs, lambda tokens: mix_styles(tokens, partners, shares)
        )
        return self.loss_of(features, batch), features


def mix_styles(tokens: Tensor, partners: Tensor, own_shares: Tensor) -> Tensor:
    """Tokens are (B, N, D); the others (B,)."""
    variance, mean = torch.var_mean(tokens.detach(), dim=1, keepdim=True)
    std, shares = (variance + _MIX_EPS).sqrt(), own_shares[:, None, None]
    return (tokens - mean) / std * std[partners].lerp(std, shares) + mean[partners].lerp(
        mean, shares
    )

"""The local objectives that FedBPrompt is compared with, and added to. FedPav is the plain one.

FedProx and MixStyle keep nothing more than it does. FedReID has a second model, which never leaves
its device. DACS and SSCU also learn a new style for the device's images, and train on both.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fedprompt.formats.tensorfile import Tensors, prefixed, under
from fedprompt.methods.base import Batch
from fedprompt.methods.fedbprompt.learner import PromptLearner, Trainee
from fedprompt.methods.fedbprompt.losses import triplet_loss
from fedprompt.methods.fedbprompt.settings import Objective

_PROXIMITY = 0.3
_MIX_PROBABILITY, _MIX_BETA, _MIX_EPS = 0.5, 0.1, 1e-6

_PRIVATE = "private/"
_DISTILLATION = 9

_STYLE_STD, _STYLE_EPS, _AUTHENTICITY = 0.1, 1e-6, 5
_MEMORY_TEMPERATURE, _MEMORY_STEP, _GATE_PEOPLE = 0.05, 0.1, 64


class FedProx(PromptLearner):
    """Li et al., MLSys 2020: a pull towards the global tensors."""

    def objective(self, batch: Batch) -> tuple[Tensor, Tensor]:
        loss, features = super().objective(batch)
        drift = sum((self.model.tensors[n] - t).square().sum() for n, t in self._global.items())
        return loss + _PROXIMITY / 2 * drift, features

    @cached_property
    def _global(self) -> dict[str, Tensor]:
        return Trainee(self.towers, self.options, self.start.tensors).detached()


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


class WithPrivateModel(PromptLearner):
    """A learner with a second model, which never leaves its device."""

    @cached_property
    def is_first_round(self) -> bool:
        """Of this device, which may have joined late."""
        return not under(_PRIVATE, self.kept)

    @cached_property
    def private(self) -> Trainee:
        """In a device's first round it would only repeat the shared model, so it is that one."""
        if self.is_first_round:
            return self.model
        return Trainee(self.towers, self.options, self.start.tensors | under(_PRIVATE, self.kept))

    def groups(self) -> list[dict[str, Any]]:
        return super().groups() + ([] if self.is_first_round else self.private.groups(self.tuning))

    def to_keep(self) -> Tensors:
        return super().to_keep() | prefixed(_PRIVATE, self.private.arrays())

    def log_probabilities(self, features: Tensor, *, trains_classifier: bool = True) -> Tensor:
        """Of each person. Both models have one classifier, which the shared one alone trains."""
        assert self.classifier is not None
        classifier = self.classifier if trains_classifier else self.classifier.detach()
        return F.linear(self.for_loss(features), classifier).log_softmax(1)


class FedReid(WithPrivateModel):
    """Wu and Gong, AAAI 2021: a private expert teaches the shared model."""

    def objective(self, batch: Batch) -> tuple[Tensor, Tensor]:
        loss, features = super().objective(batch)
        if self.is_first_round:
            return loss, features
        expert = self.private.features(batch.inputs)
        loss += self.loss_of(expert, batch, trains_classifier=False)
        learnt, taught = self.log_probabilities(features), self.log_probabilities(expert).detach()
        gap = F.kl_div(learnt, taught, reduction="batchmean", log_target=True)
        return loss + _DISTILLATION * gap, features


class Dacs(WithPrivateModel):
    """Yang et al., AAAI 2024: a style far from the device's own, yet still recognisable."""

    def objective(self, batch: Batch) -> tuple[Tensor, Tensor]:
        features = self.model.features(batch.inputs)
        loss = self.original_loss(features, batch, trains_classifier=True)
        if self.is_first_round:
            return loss, features
        expert = self.private.features(batch.inputs)
        loss += self.original_loss(expert, batch, trains_classifier=False)
        images, novelty = self._restyle(batch.inputs)
        restyled = self.model.features(images)
        loss += self.loss_of(restyled, batch) - novelty
        self.remember(restyled.detach(), batch.labels)
        # The new style should leave the shared model less sure than the original does, and the
        # private model less sure still. These terms train the style alone.
        original = self._entropy(features.detach())
        shared, private = (
            self._entropy(model.frozen_features(images)) for model in (self.model, self.private)
        )
        disorder = F.softplus(original - shared) + F.softplus(shared - private)
        return loss + _AUTHENTICITY * disorder, features

    def original_loss(self, features: Tensor, batch: Batch, *, trains_classifier: bool) -> Tensor:
        return self.loss_of(features, batch, trains_classifier=trains_classifier)

    def remember(self, restyled: Tensor, people: Tensor) -> None:
        """For SSCU."""

    def groups(self) -> list[dict[str, Any]]:
        return [*super().groups(), {"params": [self._style], "lr": self.tuning.learning_rate}]

    def to_keep(self) -> Tensors:
        return super().to_keep() | {"style": self._style.numpy(force=True)}

    @cached_property
    def _style(self) -> Tensor:
        """A scale and a shift for each pixel and channel: (2, 3, H, W)."""
        shape = (2, 3, *self.towers.spec.architecture.size)
        fresh = self.start.rng.normal(np.reshape([1, 0], (2, 1, 1, 1)), _STYLE_STD, shape)
        return self.towers.tensor(self.kept.get("style", fresh.astype(np.float32)), trained=True)

    def _restyle(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The images in the new style, and how far that is from their own."""
        pixels, (scale, shift) = self.towers.image.normalise(images), self._style
        variance, mean = torch.var_mean(pixels, dim=(2, 3), keepdim=True)
        restyled = scale * (pixels - mean) / (variance + _STYLE_EPS).sqrt() + shift
        novelty = (shift - mean).square().mean() + (scale.square() - variance).square().mean()
        shape = self.towers.spec.architecture
        restyled = restyled.permute(0, 2, 3, 1) * pixels.new_tensor(shape.std)
        return 255 * (restyled + pixels.new_tensor(shape.mean)), novelty

    def _entropy(self, features: Tensor) -> Tensor:
        logarithms = self.log_probabilities(features, trains_classifier=False)
        return -(logarithms.exp() * logarithms).sum(1).mean()


class Sscu(Dacs):
    """DACS, with a memory of each person in the styles that proved useful."""

    def survey(self, batches: Iterable[Batch]) -> None:
        """The last round's additions to the memory stay only if Rank-1 has not fallen since."""
        is_new = "memory" not in self.kept
        seen = self._embed(batches, len(self.start.names) if is_new else _GATE_PEOPLE)
        unit, people = (torch.cat(parts) for parts in zip(*seen, strict=True))
        self._rank1 = _rank1(unit[people < _GATE_PEOPLE], people[people < _GATE_PEOPLE])
        if is_new:
            sums = unit.new_zeros(len(self.start.names), unit.shape[1])
            self._accepted = F.normalize(sums.index_add(0, people, unit))
        else:
            has_held = self._rank1 >= self.kept["rank1"].item()
            self._accepted = self.towers.tensor(self.kept["trial" if has_held else "memory"])
        self._memory = self._accepted

    def objective(self, batch: Batch) -> tuple[Tensor, Tensor]:
        found = super().objective(batch)
        if self.is_first_round:  # the new style trains nothing yet, but it is remembered
            with torch.no_grad():
                self.remember(self.model.features(self._restyle(batch.inputs)[0]), batch.labels)
        return found

    def original_loss(self, features: Tensor, batch: Batch, *, trains_classifier: bool) -> Tensor:
        logits = F.normalize(features) @ self._memory.T / _MEMORY_TEMPERATURE
        triplet = triplet_loss(self.for_loss(features), batch.labels, self.tuning.margin)
        return F.cross_entropy(logits, batch.labels) + triplet

    def remember(self, restyled: Tensor, people: Tensor) -> None:
        self._memory = self._memory.clone()  # the backward pass still needs the old one
        for unit, person in zip(F.normalize(restyled), people, strict=True):
            self._memory[person] = F.normalize(self._memory[person].lerp(unit, _MEMORY_STEP), dim=0)

    def to_keep(self) -> Tensors:
        return super().to_keep() | {
            "memory": self._accepted.numpy(force=True),
            "trial": self._memory.numpy(force=True),
            "rank1": np.array([self._rank1]),
        }

    @torch.no_grad()
    def _embed(self, batches: Iterable[Batch], people: int) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in batches:
            if (chosen := batch.labels < people).any():
                yield F.normalize(self.model.features(batch.inputs[chosen])), batch.labels[chosen]


def _rank1(unit: Tensor, people: Tensor) -> float:
    nearest = (unit @ unit.T).fill_diagonal_(-torch.inf).argmax(1)
    return (people[nearest] == people).double().mean().item()


LEARNERS: dict[Objective, type[PromptLearner]] = {
    "fedpav": PromptLearner,
    "fedprox": FedProx,
    "mixstyle": MixStyle,
    "fedreid": FedReid,
    "dacs": Dacs,
    "sscu": Sscu,
}

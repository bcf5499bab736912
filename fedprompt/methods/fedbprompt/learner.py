"""One device's FedBPrompt tuning during one round. The baselines change its `objective`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedprompt.core.architecture import BLOCKED
from fedprompt.core.seeding import stable_hash
from fedprompt.formats.prompts import BACKBONE
from fedprompt.formats.reference import ADAPTERS
from fedprompt.formats.tensorfile import Tensors, prefixed, under
from fedprompt.methods.base import Batch, Learner, Start, annealed
from fedprompt.methods.fedbprompt.losses import (
    contrastive_loss,
    joined_with_proxies,
    matches,
    normalised,
    reid_loss,
)
from fedprompt.methods.fedbprompt.masks import attention_mask
from fedprompt.methods.fedbprompt.neck import NeckEstimate, neck_of
from fedprompt.methods.fedbprompt.settings import PromptOptions, Tuning
from fedprompt.model.towers import Towers
from fedprompt.model.vit import Block, VisionTransformer

_SGD_MOMENTUM = 0.9
_CLASSIFIER, _CLASSIFIER_RATE_FACTOR = "classifier", 2  # as in the paper


class Trainee:
    """What a learner trains: any prompts that are not blocked, any adapters and any backbone."""

    def __init__(self, towers: Towers, options: PromptOptions, tensors: Tensors) -> None:
        self._towers, self._network, self._prompted = towers, towers.image, list[Tensor]()
        self.tensors: dict[str, Tensor] = {}  # by the names that they are sent under
        if weights := under(BACKBONE, tensors):
            copies = {name: towers.tensor(weight) for name, weight in weights.items()}
            self._network = VisionTransformer.from_weights(towers.spec.architecture, copies)
            self.tensors |= prefixed(
                BACKBONE, dict(self._network.requires_grad_().named_parameters())
            )
        if (tensors["bias"] > BLOCKED).any():
            self.tensors["prompts"] = towers.tensor(tensors["prompts"], trained=True)
            mask = attention_mask(towers.spec.architecture, options, tensors["bias"])
            self._prompted = [self.tensors["prompts"], towers.tensor(mask)]
            if ADAPTERS in tensors:
                self._units = towers.tensor(_units_of_adapters(towers.image))
                in_units = towers.tensor(tensors[ADAPTERS]) / self._units
                self.tensors[ADAPTERS] = in_units.requires_grad_()

    def features(self, images: Tensor) -> Tensor:
        return self._towers.features(self._network, images, *self._inputs())

    def restyled_features(self, images: Tensor, restyle: Callable[[Tensor], Tensor]) -> Tensor:
        """`restyle` changes the patch tokens (B, N, D) before the first block."""
        tokens, prefix = self._network.tokenise(images), self._network.architecture.prefix_tokens
        tokens = torch.cat([tokens[:, :prefix], restyle(tokens[:, prefix:])], dim=1)
        return self._towers.features(self._network.encode, tokens, *self._inputs())

    def frozen_features(self, images: Tensor) -> Tensor:
        """With a gradient for the images alone."""
        return self._towers.features(self._frozen, images, *(t.detach() for t in self._inputs()))

    def _inputs(self) -> list[Tensor]:
        adapters = [self.tensors[ADAPTERS] * self._units] if ADAPTERS in self.tensors else []
        return self._prompted + adapters

    @cached_property
    def _frozen(self) -> VisionTransformer:
        """It shares the weights' memory, so it follows the optimiser's steps."""
        network = self._network
        return VisionTransformer.from_weights(network.architecture, network.state_dict())

    def groups(self, tuning: Tuning) -> list[dict[str, Any]]:
        """For an optimiser."""
        weights = list(under(BACKBONE, self.tensors).values())
        adapters = [self.tensors[ADAPTERS]] if ADAPTERS in self.tensors else []
        return [
            {"params": self._prompted[:1], "lr": tuning.learning_rate},
            {"params": adapters, "lr": tuning.adapter_learning_rate},
            {"params": weights, "lr": tuning.backbone_learning_rate},
        ]

    def detached(self) -> dict[str, Tensor]:
        return {name: tensor.detach() for name, tensor in self.tensors.items()}

    def arrays(self) -> Tensors:
        adapters = {ADAPTERS: self._inputs()[-1]} if ADAPTERS in self.tensors else {}
        return {name: own.numpy(force=True) for name, own in (self.tensors | adapters).items()}


def _units_of_adapters(backbone: VisionTransformer) -> np.ndarray:
    """(depth, 2, 1, 1): what each factor is trained in multiples of.

    A late block's MLP adds tens of times more to the tokens than an early one's, so one rate suits
    all adapters only if each one's output is measured by its block's.
    """
    weights = (block.mlp_out.weight for block in backbone.blocks if isinstance(block, Block))
    units = [(1, float(weight.detach().float().norm(dim=1).mean())) for weight in weights]
    return np.array(units, np.float32)[:, :, None, None]


class PromptLearner(Learner):
    """Tunes the prompts with a ReID loss, and estimates the neck from the same features."""

    def __init__(
        self, towers: Towers, options: PromptOptions, tuning: Tuning, start: Start
    ) -> None:
        self.towers, self.options, self.tuning, self.start = towers, options, tuning, start
        # A classifier's rows mean these people, so what was kept for others is not picked up.
        self._people = f"{stable_hash(*start.names):016x}/"
        self.kept = under(self._people, start.local_state)
        self.model = Trainee(towers, options, start.tensors)
        width = towers.spec.architecture.embedding_width
        self.classifier: Tensor | None = None
        if tuning.loss == "ce_triplet":
            zeros = np.zeros((len(start.names), width), np.float32)
            self.classifier = towers.tensor(self.kept.get(_CLASSIFIER, zeros), trained=True)
        self._estimate, self._damping = None, None
        if neck := neck_of(start.tensors):
            self._estimate = NeckEstimate(options.neck, width)
            self._damping = towers.tensor(neck.damping())

    def objective(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, and the shared model's features of the batch."""
        features = self.model.features(batch.inputs)
        return self.loss_of(features, batch), features

    def loss_of(self, features: Tensor, batch: Batch, *, trains_classifier: bool = True) -> Tensor:
        classifier = self.classifier
        if classifier is not None and not trains_classifier:
            classifier = classifier.detach()
        return reid_loss(self.for_loss(features), batch, classifier, self.tuning)

    def for_loss(self, features: Tensor) -> Tensor:
        """Through the neck, so that the prompts learn what it cannot do."""
        damped = features if self._damping is None else features @ self._damping
        return normalised(damped, self.tuning)

    def groups(self) -> list[dict[str, Any]]:
        classifier = [] if self.classifier is None else [self.classifier]
        rate = _CLASSIFIER_RATE_FACTOR * self.tuning.learning_rate
        return [*self.model.groups(self.tuning), {"params": classifier, "lr": rate}]

    def to_keep(self) -> Tensors:
        return {} if self.classifier is None else {_CLASSIFIER: self.classifier.numpy(force=True)}

    def advance_to(self, progress: float) -> None:
        if self.tuning.anneal:
            for group in self._optimiser.param_groups:
                peak = group.setdefault("peak_rate", group["lr"])
                group["lr"] = peak * annealed(progress)

    def step(self, batch: Batch) -> float:
        loss, features = self.objective(batch)
        if batch.proxies:
            features, batch = joined_with_proxies(features, batch, batch.proxies, self._damping)
            loss = loss + contrastive_loss(self.for_loss(features), batch, self.tuning.temperature)
        if self._estimate:
            self._estimate.add(features.numpy(force=True), matches(batch).numpy(force=True))
        if loss.requires_grad:  # else there is only the neck to learn
            self._optimiser.zero_grad()
            loss.backward()
            self._optimiser.step()
        return loss.item()

    def upload(self) -> Tensors:
        neck = self._estimate.tensors() if self._estimate else {}
        return self.start.tensors | self.model.arrays() | neck

    def local_state(self) -> Tensors:
        return prefixed(self._people, self.to_keep())

    @cached_property
    def _optimiser(self) -> torch.optim.Optimizer:
        tuning = self.tuning
        factor = 0.5 ** sum(number < self.start.round for number in tuning.halve_after)
        groups = [group | {"lr": factor * group["lr"]} for group in self.groups()]
        if tuning.optimiser == "sgd":
            return torch.optim.SGD(groups, momentum=_SGD_MOMENTUM, weight_decay=tuning.weight_decay)
        return torch.optim.Adam(groups, weight_decay=tuning.weight_decay)

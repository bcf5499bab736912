"""What a learner trains: prompts, and in a simulation the backbone too."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fedprompt.core.architecture import BLOCKED
from fedprompt.formats.prompts import BACKBONE
from fedprompt.formats.tensorfile import Tensors, prefixed, under
from fedprompt.methods.fedbprompt.masks import attention_mask
from fedprompt.methods.fedbprompt.settings import PromptOptions, Tuning
from fedprompt.model.towers import Towers
from fedprompt.model.vit import VisionTransformer


class Trainee:
    """It trains whichever of the two `tensors` holds. Blocked prompts count as absent."""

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

    def features(self, images: Tensor) -> Tensor:
        return self._towers.features(self._network, images, *self._prompted)

    def restyled_features(self, images: Tensor, restyle: Callable[[Tensor], Tensor]) -> Tensor:
        """`restyle` changes the patch tokens (B, N, D) before the first block."""
        tokens, prefix = self._network.tokenise(images), self._network.architecture.prefix_tokens
        tokens = torch.cat([tokens[:, :prefix], restyle(tokens[:, prefix:])], dim=1)
        return self._towers.features(self._network.encode, tokens, *self._prompted)

    def frozen_features(self, images: Tensor) -> Tensor:
        """With a gradient for the images alone."""
        return self._towers.features(self._frozen, images, *(t.detach() for t in self._prompted))

    @cached_property
    def _frozen(self) -> VisionTransformer:
        """It shares the weights' memory, so it follows the optimiser's steps."""
        network = self._network
        return VisionTransformer.from_weights(network.architecture, network.state_dict())

    def groups(self, tuning: Tuning) -> list[dict[str, Any]]:
        """For an optimiser."""
        weights = list(under(BACKBONE, self.tensors).values())
        return [
            {"params": self._prompted[:1], "lr": tuning.learning_rate},
            {"params": weights, "lr": tuning.backbone_learning_rate},
        ]

    def arrays(self) -> Tensors:
        return {name: tensor.numpy(force=True) for name, tensor in self.tensors.items()}

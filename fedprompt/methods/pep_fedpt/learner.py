"""PEP-FedPT in torch: its image graph, and one device's tuning.

The mixing is inside the graph, since it depends on each image's hidden state.
"""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedprompt.formats.prompts import PROTOTYPE_CLASSES, PROTOTYPES
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import Batch
from fedprompt.methods.classifying.learner import ClassLearner
from fedprompt.methods.pep_fedpt.settings import CLASS_MEANS, PepOptions, PepTuning, mixing_blocks
from fedprompt.model.towers import Towers
from fedprompt.model.vit import VisionTransformer


def centred(class_token: Tensor, means: Tensor, centring: Tensor) -> tuple[Tensor, Tensor]:
    """Both, less `centring` times the mean prototype. A class without one stays at zero.

    Halfway through DINOv2, any two class tokens have a cosine near 0.997. Without their common
    part taken out, the weights would be the prior alone.
    """
    known = means.abs().sum(1, keepdim=True).sign()  # (C, 1)
    centre = centring * means.sum(0) / known.sum().clamp(min=1)
    return class_token - centre, (means - centre) * known


def mixing_weights(
    class_token: Tensor,  # (B, D)
    means: Tensor,  # (C, D)
    log_prior: Tensor,  # (C,)
    temperature: Tensor,
) -> Tensor:
    """Bayes' rule over the classes, with the cosine to each prototype as the log-likelihood."""
    cosine = F.normalize(class_token) @ F.normalize(means).T
    return (cosine / temperature + log_prior).softmax(-1)  # (B, C)


class MixingNetwork(nn.Module):
    """The image tower, with a mix of the class prompts as one more token in some blocks."""

    def __init__(self, backbone: VisionTransformer) -> None:
        super().__init__()
        self.backbone = backbone
        self.mixing = mixing_blocks(backbone.architecture.depth)

    def forward(self, images: Tensor, *inputs: Tensor) -> Tensor:
        return self.backbone.pool(self.run(len(self.backbone.blocks), images, *inputs)[0])

    def class_tokens(self, images: Tensor, *inputs: Tensor) -> Tensor:
        """The class token as it enters each mixing block: (B, mixing blocks, D)."""
        tokens, earlier = self.run(self.mixing[-1], images, *inputs)
        return torch.stack([*earlier, tokens[:, 0]], dim=1)

    def run(
        self,
        blocks: int,
        images: Tensor,
        prompts: Tensor,  # (P, D)
        class_prompts: Tensor,  # (C, D)
        class_means: Tensor,  # (C, mixing blocks, D)
        log_prior: Tensor,  # (C,)
        temperature: Tensor,  # (1,)
        centring: Tensor,  # (1,): 1 or 0
        mask: Tensor,  # (1, 1, T+P+1); the mixed prompt comes last
    ) -> tuple[Tensor, list[Tensor]]:
        tokens = self.backbone.tokenise_with(images, prompts)
        unmixed = self.backbone.architecture.tokens + int(prompts.shape[0])
        entering: list[Tensor] = []
        for index in range(blocks):
            if index in self.mixing:
                compared = centred(tokens[:, 0], class_means[:, len(entering)], centring)
                entering.append(tokens[:, 0])
                mixed = mixing_weights(*compared, log_prior, temperature) @ class_prompts
                tokens = torch.cat([tokens[:, :unmixed], mixed[:, None]], dim=1)
            tokens = self.backbone.run_block(index, tokens, mask if entering else mask[..., :-1])
        return tokens, entering


class PepLearner(ClassLearner):
    """Tunes the prompts and the head, and reports a prototype of each class."""

    def __init__(
        self,
        towers: Towers,
        options: PepOptions,
        tuning: PepTuning,
        tensors: Tensors,
        engine_inputs: Tensors,
    ) -> None:
        super().__init__(towers, tuning, {k: v for k, v in tensors.items() if k != CLASS_MEANS})
        self._options, self._min_class_size = options, tuning.min_class_size
        self._network = MixingNetwork(towers.image)
        self._inputs = {
            name: self.sent[name] if name in self.sent else towers.tensor(value)
            for name, value in engine_inputs.items()
        }
        self._prototypes = {
            PROTOTYPES: tensors[CLASS_MEANS][:0],
            PROTOTYPE_CLASSES: np.zeros(0, np.int32),
        }

    @torch.no_grad()
    def survey(self, batches: Iterable[Batch]) -> None:
        if not self._options.mixing:
            return
        known = self._inputs[CLASS_MEANS]
        sums, counts = torch.zeros_like(known), known.new_zeros(len(known))
        for batch in batches:
            members = F.one_hot(batch.labels, len(known)).to(known)  # (B, C)
            tokens = self._network.class_tokens(batch.inputs, *self._inputs.values())
            sums += torch.einsum("bc,bld->cld", members, tokens)
            counts += members.sum(0)
        means = sums / counts.clamp(min=1)[:, None, None]
        # Until the fleet has a prototype of a class, this device's own stands in.
        self._inputs[CLASS_MEANS] = torch.where(known.any(2, keepdim=True), known, means)
        reported = torch.nonzero(counts >= self._min_class_size)[:, 0]
        self._prototypes = {
            PROTOTYPES: means[reported].numpy(force=True),
            PROTOTYPE_CLASSES: reported.int().numpy(force=True),
        }

    def logits(self, inputs: Tensor) -> Tensor:
        features = self.towers.features(self._network, inputs, *self._inputs.values())
        return F.linear(features, self.sent["head"], self.sent["head_bias"])

    def upload(self) -> Tensors:
        return super().upload() | self._prototypes

"""One device's PEP-FedPT tuning during one round."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fedprompt.formats.prompts import PROTOTYPE_CLASSES, PROTOTYPES
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import Batch
from fedprompt.methods.classifying.learner import ClassLearner
from fedprompt.methods.pep_fedpt.network import MixingNetwork
from fedprompt.methods.pep_fedpt.settings import CLASS_MEANS, PepOptions, PepTuning
from fedprompt.model.towers import Towers


class PepLearner(ClassLearner):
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

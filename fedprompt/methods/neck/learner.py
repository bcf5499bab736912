"""One device's tuning of a finished model's prompts, during one round."""

import torch
from torch import Tensor

from fedprompt.formats.reference import PROMPTS
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import Batch, Learner, annealed
from fedprompt.methods.fedbprompt.losses import contrastive_loss, joined_with_proxies
from fedprompt.methods.fedbprompt.neck import neck_of
from fedprompt.methods.neck import NeckTuning
from fedprompt.model.graph_network import GraphNetwork
from fedprompt.model.towers import in_pieces

_IMAGES_AT_ONCE = 4  # on a CPU, whose cache then holds their maps


class ChannelLearner(Learner):
    """Tunes each channel's scale and shift through the neck, so that they learn what it cannot."""

    def __init__(self, network: GraphNetwork, tuning: NeckTuning, tensors: Tensors) -> None:
        neck = neck_of(tensors)
        assert neck
        self._network = network
        self._tuning, self._start = tuning, tensors
        self._prompts = network.tensor(tensors[PROMPTS], requires_grad=True)
        self._damping = network.tensor(neck.damping())
        self._optimiser = torch.optim.Adam([self._prompts], tuning.learning_rate)

    def advance_to(self, progress: float) -> None:
        self._optimiser.param_groups[0]["lr"] = self._tuning.learning_rate * annealed(progress)

    def step(self, batch: Batch) -> float:
        features = self._features(batch.inputs)
        loss = self._loss_of(features, batch)
        if batch.proxies:
            joined = joined_with_proxies(features, batch, batch.proxies, self._damping)
            loss = loss + self._loss_of(*joined)
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        return loss.item()

    def upload(self) -> Tensors:
        return self._start | {PROMPTS: self._prompts.numpy(force=True)}

    def local_state(self) -> Tensors:
        return {}

    def _features(self, images: Tensor) -> Tensor:
        if self._tuning.low_memory:
            return in_pieces(self._network, images, self._prompts)
        pieces = [images] if images.is_cuda else images.split(_IMAGES_AT_ONCE)
        return torch.cat([self._network(piece, self._prompts) for piece in pieces])

    def _loss_of(self, features: Tensor, batch: Batch) -> Tensor:
        damped = features @ self._damping
        return contrastive_loss(damped - damped.mean(0), batch, self._tuning.temperature)

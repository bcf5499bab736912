"""Losses over a batch of features (B, D) with their people and cameras (B,)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fedprompt.methods.base import Batch
from fedprompt.methods.fedbprompt.settings import Tuning


def reid_loss(features: Tensor, batch: Batch, classifier: Tensor | None, tuning: Tuning) -> Tensor:
    """Contrastive, or with a classifier of people, cross-entropy plus triplet."""
    if classifier is None:
        assert batch.cameras is not None
        return contrastive_loss(features, batch.labels, batch.cameras, tuning.temperature)
    # On raw features, both losses left a backbone that is new to people no better than before.
    features = F.batch_norm(features, None, None, training=True)
    identity = F.cross_entropy(F.linear(features, classifier), batch.labels)
    return identity + triplet_loss(features, batch.labels, tuning.margin)


def contrastive_loss(
    features: Tensor, people: Tensor, cameras: Tensor, temperature: float
) -> Tensor:
    """Pick out each crop's person among the batch, as seen by another camera where there is one."""
    unit = F.normalize(F.batch_norm(features, None, None, training=True))
    itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
    same_person = people[:, None] == people[None]
    across = same_person & (cameras[:, None] != cameras[None])
    positive = torch.where(across.any(1, keepdim=True), across, same_person & ~itself)
    logits = (unit @ unit.T / temperature).masked_fill(same_person & ~positive, -torch.inf)
    log_likelihood = logits.log_softmax(1).masked_fill(~positive, 0)
    return -(log_likelihood.sum(1) / positive.sum(1).clamp(min=1)).mean()


def triplet_loss(features: Tensor, people: Tensor, margin: float) -> Tensor:
    """Batch-hard: each crop's furthest positive against its nearest negative."""
    distance = torch.cdist(features, features, compute_mode="donot_use_mm_for_euclid_dist")
    same_person = people[:, None] == people[None]
    furthest = distance.masked_fill(~same_person, 0).amax(1)
    nearest = distance.masked_fill(same_person, torch.inf).amin(1)
    return F.relu(margin + furthest - nearest).mean()

"""Losses over a batch of features (B, D) with their people and cameras (B,)."""

import torch
import torch.nn.functional as F
from torch import Tensor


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

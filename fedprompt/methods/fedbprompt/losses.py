"""Losses over a batch of features (B, D) with their people and cameras (B,)."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fedprompt.methods.base import Batch, Proxies
from fedprompt.methods.fedbprompt.settings import LossSettings

_ELSEWHERE = -1  # as a camera


def normalised(features: Tensor, settings: LossSettings) -> Tensor:
    """On raw features, either loss left a backbone that is new to people no better than before."""
    if settings.features == "standardised":
        return F.batch_norm(features, None, None, training=True)
    return features - features.mean(0) if settings.features == "centred" else features


def reid_loss(
    features: Tensor, batch: Batch, classifier: Tensor | None, settings: LossSettings
) -> Tensor:
    """Contrastive, or with a classifier of people, cross-entropy plus triplet."""
    if classifier is None:
        return contrastive_loss(features, batch, settings.temperature)
    identity = F.cross_entropy(F.linear(features, classifier), batch.labels)
    return identity + triplet_loss(features, batch.labels, settings.margin)


def matches(batch: Batch) -> Tensor:
    """(B, B): each crop's person as seen by another camera, or failing that, by the same one."""
    people, cameras = batch.labels, batch.cameras
    assert cameras is not None
    itself = torch.eye(len(people), dtype=torch.bool, device=people.device)
    same_person = people[:, None] == people[None]
    across = same_person & (cameras[:, None] != cameras[None])
    return torch.where(across.any(1, keepdim=True), across, same_person & ~itself)


def contrastive_loss(features: Tensor, batch: Batch, temperature: float) -> Tensor:
    """Pick out each crop's matches among the other people of the batch."""
    unit, positive = F.normalize(features), matches(batch)
    same_person = batch.labels[:, None] == batch.labels[None]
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


def joined_with_proxies(
    features: Tensor, batch: Batch, proxies: Proxies, damping: Tensor | None
) -> tuple[Tensor, Batch]:
    """Append the features that would give these embeddings here, as if from another camera.

    Like the camera-aware proxies of CAP (Wang et al., 2021), each is a fixed target for its person.
    So a device learns across cameras whose crops stay on other devices.
    """
    assert batch.cameras is not None
    centre = features.detach().mean(0)
    centred = features.detach() - centre
    if damping is None:
        offsets = centred.norm(dim=1).mean() * proxies.vectors
    else:
        length = (centred @ damping).norm(dim=1).mean()
        offsets = torch.linalg.solve(damping, length * proxies.vectors, left=False)
    joined = replace(
        batch,
        labels=torch.cat([batch.labels, proxies.labels]),
        cameras=torch.cat([batch.cameras, torch.full_like(proxies.labels, _ELSEWHERE)]),
        proxies=None,
    )
    return torch.cat([features, centre + offsets]), joined

"""Learning across cameras whose crops stay on other devices, from their embeddings alone.

Like the camera-aware proxies of CAP (Wang et al., 2021), each is a fixed target for its person.
"""

from dataclasses import replace

import torch
from torch import Tensor

from fedprompt.methods.base import Batch, Proxies

_ELSEWHERE = -1  # as a camera


def joined_with_proxies(
    features: Tensor, batch: Batch, proxies: Proxies, damping: Tensor | None
) -> tuple[Tensor, Batch]:
    """Append the features that would give these embeddings here, as if from another camera."""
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

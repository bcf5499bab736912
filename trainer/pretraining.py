"""Central, prompt-free training of a whole backbone for ReID."""

import itertools
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field

from fedprompt.core.architecture import ModelSpec, Size
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes, write_atomically
from fedprompt.core.images import to_pixels
from fedprompt.core.records import Versioned
from fedprompt.core.seeding import seeded_rng, stable_hash
from fedprompt.core.tensorfile import Tensors, decode_tensors, encode_tensors, prefixed, under
from fedprompt.data.augment import augment
from fedprompt.data.crops import Crops
from fedprompt.data.sampler import balanced_batches
from fedprompt.methods.base import Batch
from fedprompt.methods.fedbprompt import FedBPrompt
from fedprompt.methods.fedbprompt.losses import normalised, reid_loss
from fedprompt.methods.fedbprompt.settings import LossSettings
from fedprompt.model.towers import Towers, choose_processor, gpu_memory_explained
from fedprompt.trainer.backbones import Backbone
from fedprompt.trainer.backbones.own import save_backbone

log = logging.getLogger(__name__)

SAVE_EVERY_S, _REPORT_EVERY_S = 120.0, 10.0
_WARM_UP_SHARE = 0.1
_CLASSIFIER, _CLASSIFIER_RATE = "classifier", 1e-3


class Pretraining(LossSettings):
    features: Literal["centred", "standardised", "raw"] = "standardised"
    steps: int = Field(default=1000, ge=1, le=10_000_000)
    learning_rate: float = Field(default=5e-5, gt=0, le=1)
    weight_decay: float = Field(default=0.05, ge=0)
    erase_probability: float = Field(default=0.5, ge=0, le=1)

    @classmethod
    def setting_names(cls) -> list[str]:
        """Without those for sending updates."""
        return [n for n in super().setting_names() if not n.startswith(("privacy_", "encoding"))]


class _Progress(Versioned):
    kind: Literal["pretraining"] = "pretraining"
    run: str  # a hash of all that decides the result
    step: int


def progress_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.progress")


@gpu_memory_explained()
def pretrain(
    backbone: Backbone,
    sites: Sequence[Crops],
    out: Path,
    settings: Pretraining,
    *,
    size: Size | None = None,
    stride: int | None = None,
    seed: int = 0,
) -> None:
    """Write the trained backbone to `out`. A run that was cut short goes on from its last save."""
    crops = [
        replace(crop, person=f"{index}/{crop.person}")  # sites number their people alike
        for index, site in enumerate(sites)
        for crop in site
    ]
    size = size or backbone.reid_size or FedBPrompt().default_size(backbone.architecture)
    training = _Training(backbone, size, stride, crops, settings)
    recipe = settings.model_dump_json(exclude={"precision", "low_memory"})
    files = (f"{crop.person}/{crop.path.name}" for crop in crops)
    shape = training.towers.spec.model_dump_json()
    run = f"{stable_hash(backbone.digest(), shape, recipe, seed, *files):016x}"
    saved = progress_path(out)
    done = training.restore(saved, run) if saved.exists() else 0

    per_batch = settings.people_per_batch, settings.crops_per_person
    batches = balanced_batches(crops, *per_batch, seeded_rng(seed, "pretraining"))
    saved_at = reported_at = began = time.monotonic()
    losses = []
    for step, batch in enumerate(itertools.islice(batches, done, settings.steps), done + 1):
        losses.append(training.step(step, batch, seeded_rng(seed, "pretraining", step)))
        if (now := time.monotonic()) - reported_at >= _REPORT_EVERY_S or step == settings.steps:
            left = (now - began) / (step - done) * (settings.steps - step) / 60
            report = "Step %d of %d: loss %.3f, %.0f min left"
            log.info(report, step, settings.steps, np.mean(losses), left)
            reported_at, losses = now, []
        if now - saved_at >= SAVE_EVERY_S:
            training.save(saved, run, step)
            saved_at = time.monotonic()
    model = training.towers.image
    save_backbone(
        replace(backbone, architecture=model.architecture, weights=model.state_dict()), out
    )
    saved.unlink(missing_ok=True)


class _Training:
    def __init__(
        self,
        backbone: Backbone,
        size: Size,
        stride: int | None,
        crops: Crops,
        settings: Pretraining,
    ) -> None:
        self._processor, self._precision = choose_processor(None, settings)
        own = replace(backbone, weights={k: v.clone() for k, v in backbone.weights.items()})
        model = own.build(size, stride).to(self._processor).requires_grad_()
        spec = ModelSpec(architecture=model.architecture)
        self.towers, self._settings = Towers(spec, model, low_memory=settings.low_memory), settings
        self._rows = {name: row for row, name in enumerate(sorted({c.person for c in crops}))}
        self._trained: dict[str, torch.Tensor] = dict(model.named_parameters())
        if settings.loss == "ce_triplet":
            zeros = np.zeros((len(self._rows), model.architecture.embedding_width), np.float32)
            self._trained[_CLASSIFIER] = self.towers.tensor(zeros, trained=True)
        self._optimiser = torch.optim.AdamW(
            {
                "params": [tensor],
                "peak_rate": _CLASSIFIER_RATE if name == _CLASSIFIER else settings.learning_rate,
                "weight_decay": settings.weight_decay if tensor.ndim > 1 else 0,
            }
            for name, tensor in self._trained.items()
        )

    def step(self, number: int, crops: Crops, rng: np.random.Generator) -> float:
        towers, settings = self.towers, self._settings
        pixels = (to_pixels(crop.open(), towers.spec.architecture) for crop in crops)
        images = np.stack([augment(image, settings.erase_probability, rng) for image in pixels])
        batch = Batch(
            inputs=towers.tensor(images),
            labels=towers.tensor(np.array([self._rows[crop.person] for crop in crops])),
            cameras=towers.tensor(np.unique([c.viewpoint for c in crops], return_inverse=True)[1]),
        )
        with torch.autocast(self._processor, torch.bfloat16, self._precision == "bf16"):
            features = towers.features(towers.image, batch.inputs)
        features = normalised(features.float(), settings)
        loss = reid_loss(features, batch, self._trained.get(_CLASSIFIER), settings)
        if not loss.isfinite():
            raise FedPromptError(f"The loss is not finite at step {number}. Lower learning_rate.")
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak_rate"] * _schedule(number, settings.steps)
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        return loss.item()

    def save(self, path: Path, run: str, step: int) -> None:
        tensors: Tensors = {}
        for name, tensor in self._trained.items():
            parts = {"value": tensor, **self._optimiser.state.get(tensor, {})}
            tensors |= prefixed(f"{name}/", {k: v.numpy(force=True) for k, v in parts.items()})
        write_atomically(path, encode_tensors(_Progress(run=run, step=step), tensors))

    def restore(self, path: Path, run: str) -> int:
        remedy = "Delete it to start again, or choose another --out."
        progress, tensors = decode_tensors(_Progress, read_bytes(path), path, remedy)
        if progress.run != run:
            raise FedPromptError(
                f"{path} holds {progress.step} steps with another backbone, data or settings. "
                + remedy
            )
        for name, tensor in self._trained.items():
            parts = under(f"{name}/", tensors)
            tensor.data = self.towers.tensor(parts.pop("value"))
            if parts:  # a tensor that is never used has no moments
                steps = torch.tensor(parts.pop("step").item())
                moments = {key: self.towers.tensor(value) for key, value in parts.items()}
                self._optimiser.state[tensor] = {"step": steps, **moments}
        log.info("Going on after step %d", progress.step)
        return progress.step


def _schedule(step: int, steps: int) -> float:
    """A linear rise, then half a cosine."""
    return (
        min(step / (_WARM_UP_SHARE * steps), 1) * (1 + math.cos(math.pi * (step - 1) / steps)) / 2
    )

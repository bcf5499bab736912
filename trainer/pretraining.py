"""Central, prompt-free training of a whole backbone for ReID."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field

from fedprompt.core.architecture import ModelSpec, Size
from fedprompt.core.images import to_pixels
from fedprompt.core.seeding import seeded_rng, stable_hash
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
from fedprompt.trainer.long_run import LongRun, progress_path

_CLASSIFIER = "classifier"
_CLASSIFIER_RATE = 1e-3


class Pretraining(LossSettings):
    """The recipe of a central run."""

    features: Literal["centred", "standardised", "raw"] = "standardised"
    steps: int = Field(default=1000, ge=1, le=10_000_000)
    learning_rate: float = Field(default=5e-5, gt=0, le=1)
    weight_decay: float = Field(default=0.05, ge=0)
    erase_probability: float = Field(default=0.5, ge=0, le=1)

    @classmethod
    def setting_names(cls) -> list[str]:
        """Without those for sending updates."""
        return [n for n in super().setting_names() if not n.startswith(("privacy_", "encoding"))]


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
    run = LongRun(
        name=f"{stable_hash(backbone.digest(), shape, recipe, seed, *files):016x}",
        steps=settings.steps,
        tensors=training.tensors,
        optimiser=training.optimiser,
        progress=progress_path(out),
    )
    done = run.resume()
    per_batch = settings.people_per_batch, settings.crops_per_person
    everything = balanced_batches(crops, *per_batch, seeded_rng(seed, "pretraining"))
    batches = itertools.islice(everything, done, None)
    run.finish(
        done, lambda step: training.loss(next(batches), seeded_rng(seed, "pretraining", step))
    )
    model = training.towers.image
    save_backbone(
        replace(backbone, architecture=model.architecture, weights=model.state_dict()), out
    )
    run.progress.unlink(missing_ok=True)


class _Training:
    """A copy of the backbone whose weights all learn."""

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
        self.tensors: dict[str, torch.Tensor] = dict(model.named_parameters())
        if settings.loss == "ce_triplet":
            zeros = np.zeros((len(self._rows), model.architecture.embedding_width), np.float32)
            self.tensors[_CLASSIFIER] = self.towers.tensor(zeros, trained=True)
        self.optimiser = torch.optim.AdamW(
            {
                "params": [tensor],
                "peak_rate": _CLASSIFIER_RATE if name == _CLASSIFIER else settings.learning_rate,
                "weight_decay": settings.weight_decay if tensor.ndim > 1 else 0,
            }
            for name, tensor in self.tensors.items()
        )

    def loss(self, crops: Crops, rng: np.random.Generator) -> torch.Tensor:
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
        return reid_loss(features, batch, self.tensors.get(_CLASSIFIER), settings)

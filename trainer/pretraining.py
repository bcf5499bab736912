"""Central, prompt-free training of a backbone for ReID."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from fedprompt.core.architecture import ModelSpec, Size
from fedprompt.core.images import to_pixels
from fedprompt.core.seeding import seeded_rng, stable_hash
from fedprompt.data.batches import augment, balanced_batches
from fedprompt.data.crops import Crops
from fedprompt.methods.base import Batch
from fedprompt.methods.fedbprompt import FedBPrompt
from fedprompt.methods.fedbprompt.losses import normalised, reid_loss
from fedprompt.methods.fedbprompt.settings import LossSettings
from fedprompt.model.towers import Towers, choose_processor, gpu_memory_explained
from fedprompt.model.vit import VisionTransformer
from fedprompt.trainer.backbones import Backbone
from fedprompt.trainer.backbones.checkpoints import save_backbone
from fedprompt.trainer.long_run import LongRun, progress_path

_CLASSIFIER = "classifier"
_CLASSIFIER_RATE = 1e-3
_USUAL_WEIGHT, _LEAST_WEIGHT = 0.03, 0.001  # as a layer's root mean square
_KEPT_OF_A_PERSON = 0.3  # in the memory, each time that they come
_STATISTICS_BATCHES = 30


class Pretraining(LossSettings):
    """The recipe of a central run."""

    features: Literal["centred", "standardised", "raw"] = "standardised"
    steps: int = Field(default=1000, ge=1, le=10_000_000)
    learning_rate: float = Field(default=1e-4, gt=0, le=1)
    weight_decay: float = Field(default=0.05, ge=0)
    erase_probability: float = Field(default=0.2, ge=0, le=1)
    frozen_share: float = Field(default=0.33, ge=0, lt=1)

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
        done, lambda step: training.loss(step, next(batches), seeded_rng(seed, "pretraining", step))
    )
    model = training.finished()
    save_backbone(
        replace(backbone, architecture=model.architecture, weights=model.state_dict()), out
    )
    run.progress.unlink(missing_ok=True)


class _Training:
    """A copy of the backbone, whose weights learn from the first block that is not frozen."""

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
        model = own.build(size, stride).to(self._processor)
        _thaw(model, settings.frozen_share)
        spec = ModelSpec(architecture=model.architecture)
        self.towers, self._settings = Towers(spec, model, low_memory=settings.low_memory), settings
        self._rows = {name: row for row, name in enumerate(sorted({c.person for c in crops}))}
        trained: dict[str, Tensor] = {n: t for n, t in model.named_parameters() if t.requires_grad}
        rates = {name: settings.learning_rate * _rate_factor(model, name) for name in trained}
        width = model.architecture.embedding_width
        each_person = np.zeros((len(self._rows), width), np.float32)
        if settings.loss == "ce_triplet":
            trained[_CLASSIFIER] = self.towers.tensor(each_person, trained=True)
            rates[_CLASSIFIER] = _CLASSIFIER_RATE
        self.optimiser = torch.optim.AdamW(
            {
                "params": [tensor],
                "peak_rate": rates[name],
                "weight_decay": settings.weight_decay if tensor.ndim > 1 else 0,
            }
            for name, tensor in trained.items()
        )
        self.tensors = trained | {
            "memory": self.towers.tensor(each_person),
            "mean": self.towers.tensor(np.zeros(width, np.float32)),
            "variance": self.towers.tensor(np.ones(width, np.float32)),
        }

    def loss(self, step: int, crops: Crops, rng: np.random.Generator) -> Tensor:
        towers, settings = self.towers, self._settings
        pixels = (to_pixels(crop.open(), towers.spec.architecture) for crop in crops)
        images = np.stack([augment(image, settings.erase_probability, rng) for image in pixels])
        batch = Batch(
            inputs=towers.tensor(images),
            labels=towers.tensor(np.array([self._rows[crop.person] for crop in crops])),
            cameras=towers.tensor(np.unique([c.viewpoint for c in crops], return_inverse=True)[1]),
        )
        with torch.autocast(self._processor, torch.bfloat16, self._precision == "bf16"):
            features = towers.features(towers.image, batch.inputs).float()
        share = 1 / min(step, _STATISTICS_BATCHES)
        self.tensors["mean"].lerp_(features.detach().mean(0), share)
        self.tensors["variance"].lerp_(features.detach().var(0), share)
        features = normalised(features, settings)
        loss = reid_loss(features, batch, self.tensors.get(_CLASSIFIER), settings)
        if settings.loss == "contrastive":
            loss = loss + self._memory_loss(F.normalize(features), batch.labels)
        return loss

    @torch.no_grad()
    def finished(self) -> VisionTransformer:
        """It gives the features as the loss saw them, which a batch's statistics had changed."""
        model, features = self.towers.image, self._settings.features
        last = model.get_submodule("projection" if model.architecture.projection else "norm")
        weight, bias = last.get_parameter("weight"), last.get_parameter("bias")
        if features != "raw":
            bias.sub_(self.tensors["mean"])
        if features == "standardised":
            scale = (self.tensors["variance"] + model.architecture.norm_eps).rsqrt()
            weight.mul_(scale if weight.ndim == 1 else scale[:, None])
            bias.mul_(scale)
        return model

    def _memory_loss(self, unit: Tensor, people: Tensor) -> Tensor:
        """Pick out each person among all who came before, as a batch has few who look alike."""
        memory = self.tensors["memory"]
        is_known = memory[people].any(1)
        logits = unit @ memory.clone().T / self._settings.temperature
        losses = F.cross_entropy(logits, people, reduction="none") * is_known
        present = people.unique()
        now = F.normalize((present[:, None] == people).float() @ unit.detach())
        memory[present] = F.normalize(now.lerp(memory[present], _KEPT_OF_A_PERSON))
        return losses.sum() / is_known.sum().clamp(min=1)


def _thaw(model: VisionTransformer, frozen_share: float) -> None:
    """The first blocks are easily wrecked, and leaving them out also shortens each step."""
    frozen = round(frozen_share * len(model.blocks))
    for part in (model.blocks[frozen:], model.norm, model.projection) if frozen else (model,):
        part.requires_grad_()


def _rate_factor(model: VisionTransformer, name: str) -> float:
    """With LayerScale folded in, layers differ fiftyfold in size, and Adam's steps would not."""
    weight = model.get_parameter(name.replace(".bias", ".weight")).detach()
    if weight.ndim < 2 or not weight.numel():
        return 1
    return max(weight.square().mean().sqrt().item(), _LEAST_WEIGHT) / _USUAL_WEIGHT

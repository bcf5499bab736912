"""Starter prompts: trained on drawn figures alone, so that no real person is in them."""

from pathlib import Path

import numpy as np
import torch
from pydantic import Field

from fedprompt.core.architecture import ModelSpec, Size
from fedprompt.core.files import write_atomically
from fedprompt.core.images import to_pixels
from fedprompt.core.machine import Resources
from fedprompt.core.seeding import seeded_rng, stable_hash
from fedprompt.data.batches import augment
from fedprompt.data.figures import lookalike, photograph, random_figure
from fedprompt.formats.prompts import Prompts, PromptsHeader
from fedprompt.formats.reference import ADAPTERS
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import Batch
from fedprompt.methods.fedbprompt import FedBPrompt
from fedprompt.methods.fedbprompt.learner import Trainee
from fedprompt.methods.fedbprompt.losses import contrastive_loss
from fedprompt.methods.fedbprompt.neck import neck_of, neck_tensors
from fedprompt.methods.fedbprompt.settings import PromptOptions, Tuning
from fedprompt.model.towers import Towers, choose_processor, gpu_memory_explained
from fedprompt.model.vit import narrow
from fedprompt.trainer.backbones import Backbone
from fedprompt.trainer.long_run import LongRun, progress_path

# Few prompts do as well as many, and leave room for a larger neck.
STARTER_OPTIONS = {"upper": 4, "mid": 0, "lower": 4, "holistic": 8, "neck": 64}

_VIEWS = 2  # of each figure, which is never drawn again
_SCATTER_MEMORY = 0.25  # as a share of the steps so far; the features move less and less
_LEAST_MEMORY = 5  # steps
_CENTRE_MEMORY = 10  # steps


class StarterRecipe(Resources):
    """How starter prompts are trained."""

    steps: int = Field(default=800, ge=1, le=10_000_000)
    people_per_batch: int = Field(default=16, ge=2, le=1024)
    learning_rate: float = Field(default=3e-3, gt=0, le=1)
    temperature: float = Field(default=0.1, gt=0)
    erase_probability: float = Field(default=0.2, ge=0, le=1)


@gpu_memory_explained()
def train_starter(
    backbone: Backbone,
    out: Path,
    options: PromptOptions,
    recipe: StarterRecipe,
    *,
    size: Size | None = None,
    stride: int | None = None,
    seed: int = 0,
) -> None:
    """Write a prompt file for `export --starter`. A run that was cut short goes on."""
    method = FedBPrompt()
    size = size or backbone.reid_size or method.default_size(backbone.architecture)
    processor, precision = choose_processor(None, recipe)
    model = backbone.build(size, stride)
    towers = Towers(ModelSpec(architecture=model.architecture), model, low_memory=recipe.low_memory)
    method.check(towers, options)
    first = method.first_tensors(towers, options, seed)
    identity = method.identity(towers.spec, options, backbone.digest())
    header = PromptsHeader(
        fingerprint=identity.fingerprint(),
        made_for=identity.describe(backbone.short_name),
        run="",
        round=0,
        options=options.model_dump(mode="json"),
    )
    model.to(processor)
    if precision == "bf16":
        narrow(model, torch.bfloat16)
    training = _Training(towers, options, recipe, first)
    settings = recipe.model_dump_json(exclude={"precision", "low_memory"})
    run = LongRun(
        name=f"{stable_hash(header.model_dump_json(), settings, seed):016x}",
        steps=recipe.steps,
        tensors=training.tensors,
        optimiser=training.optimiser,
        progress=progress_path(out),
    )
    run.finish(run.resume(), lambda step: training.loss(step, seeded_rng(seed, "starter", step)))
    write_atomically(out, Prompts.create(header, first | training.learnt()).content, is_public=True)
    run.progress.unlink(missing_ok=True)


class _Training:
    """Prompts that learn through a neck, which follows their features."""

    def __init__(
        self, towers: Towers, options: PromptOptions, recipe: StarterRecipe, first: Tensors
    ) -> None:
        self._towers = towers
        self._rank = options.neck
        self._recipe = recipe
        self._trainee = Trainee(towers, options, first)
        width = towers.spec.architecture.embedding_width
        self.tensors = self._trainee.tensors | {
            "scatter": towers.tensor(np.zeros((width, width), np.float32)),
            "centre": towers.tensor(np.zeros(width, np.float32)),
        }
        rates = {"prompts": recipe.learning_rate, ADAPTERS: Tuning().adapter_learning_rate}
        groups = [
            {"params": [tensor], "peak_rate": rates[name]}
            for name, tensor in self._trainee.tensors.items()
        ]
        self.optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99))

    def loss(self, step: int, rng: np.random.Generator) -> torch.Tensor:
        batch = self._draw(rng)
        features = self._trainee.features(batch.inputs)
        through_neck = features
        if neck := neck_of(self._neck()):
            through_neck = features @ self._towers.tensor(neck.damping())
        self._follow(step, features.detach())
        return contrastive_loss(
            through_neck - through_neck.mean(0), batch, self._recipe.temperature
        )

    def learnt(self) -> Tensors:
        return self._trainee.arrays() | self._neck()

    def _neck(self) -> Tensors:
        scatter, centre = (self.tensors[name].numpy(force=True) for name in ("scatter", "centre"))
        return neck_tensors(scatter.astype(np.float64), centre, self._rank) if self._rank else {}

    def _follow(self, step: int, features: torch.Tensor) -> None:
        differences = features[0::_VIEWS] - features[1::_VIEWS]
        kept = 1 - 1 / (_LEAST_MEMORY + _SCATTER_MEMORY * step)
        self.tensors["scatter"].mul_(kept).add_(differences.T @ differences)
        self.tensors["centre"].lerp_(features.mean(0), 1 / min(step, _CENTRE_MEMORY))

    def _draw(self, rng: np.random.Generator) -> Batch:
        towers, recipe = self._towers, self._recipe
        lookalikes = recipe.people_per_batch // 2  # or a top's colour alone would tell them apart
        figures = [random_figure(rng) for _ in range(recipe.people_per_batch - lookalikes)]
        figures += [lookalike(figure, rng) for figure in figures[:lookalikes]]
        pictures = [photograph(figure, rng) for figure in figures for _ in range(_VIEWS)]
        pixels = [to_pixels(picture, towers.spec.architecture) for picture in pictures]
        images = np.stack([augment(image, recipe.erase_probability, rng) for image in pixels])
        people, cameras = np.divmod(np.arange(len(images)), _VIEWS)
        return Batch(
            inputs=towers.tensor(images),
            labels=towers.tensor(people),
            cameras=towers.tensor(cameras),
        )

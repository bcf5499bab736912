"""Tuning prompts on a device's own crops. The one module of the runtime that needs torch."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch

from fedprompt.core.bundle import WEIGHTS, Bundle
from fedprompt.core.errors import BrokenImageError, FedPromptError
from fedprompt.core.images import to_pixels
from fedprompt.core.progress import with_progress
from fedprompt.core.prompts import Prompts, Update, check_tensors
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.tensorfile import Tensors
from fedprompt.data.augment import augment
from fedprompt.data.crops import Crop, Crops, by_person, readable
from fedprompt.data.sampler import balanced_batches
from fedprompt.methods import method_of, options_for
from fedprompt.methods.base import Batch, TuningSettings
from fedprompt.model.vit import VisionTransformer

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Tuned:
    update: Update
    local_state: Tensors
    mean_loss: float


def load_tuning_model(
    bundle: Bundle, threads: int | None = None, processor: str | None = None
) -> VisionTransformer:
    """The bundle's frozen backbone, by default on the GPU if there is one."""
    if threads:
        torch.set_num_threads(threads)
    processor = processor or ("cuda" if torch.cuda.is_available() else "cpu")
    # Not memory-mapped: a bundle copied over this one must not change the weights under us.
    weights = safetensors.torch.load(bundle.checked_path(WEIGHTS).read_bytes())
    log.info("Tuning with torch %s on %s", torch.__version__, processor.upper())
    return VisionTransformer.from_weights(bundle.architecture, weights).to(processor)


class Tuner:
    """The same seed, name, crops and starting prompts give the same update."""

    def __init__(
        self,
        bundle: Bundle,
        model: VisionTransformer,
        crops: Crops,
        settings: TuningSettings,
        *,
        name: str,
        seed: int = 0,
    ) -> None:
        self._bundle, self._model, self._settings = bundle, model, settings
        self._name, self._seed = name, seed
        self._crops = list(crops)
        self._people = {person: index for index, person in enumerate(by_person(crops))}

    def tune(
        self, start: Prompts, local_state: Tensors, cancelled: Callable[[], bool] = lambda: False
    ) -> Tuned | None:
        """Tune for the round after `start`. Returns None if cancelled."""
        number = start.header.round + 1
        learner = method_of(self._bundle).learner(
            self._model,
            options_for(self._bundle, start.header.options),
            self._settings,
            tensors=start.tensors,
            local_state=local_state,
            people=list(self._people),
        )
        batches, losses = self._batches(seeded_rng(self._seed, self._name, number)), []
        for _ in with_progress(range(self._settings.steps), f"Round {number}, steps done"):
            if cancelled():
                return None
            losses.append(learner.step(next(batches)))
        check_tensors(learner.upload(), f"The update for round {number}", self._bundle)
        update = Update.create(start, learner.upload(), sender=self._name, samples=len(self._crops))
        return Tuned(
            update=update, local_state=learner.local_state(), mean_loss=float(np.mean(losses))
        )

    def _batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        settings = self._settings
        while len(by_person(self._crops)) > 1:
            try:
                for crops in balanced_batches(
                    self._crops, settings.people_per_batch, settings.crops_per_person, rng
                ):
                    yield self._load(crops, rng)
            except BrokenImageError:  # a file changed since the start
                self._crops = readable(self._crops)
        raise FedPromptError(
            "Fewer than 2 people have readable crops left. Restore the data folder and start again."
        )

    def _load(self, crops: list[Crop], rng: np.random.Generator) -> Batch:
        architecture, processor = self._bundle.architecture, self._model.positions.device
        pixels = [
            augment(to_pixels(crop.open(), architecture), self._settings.erase_probability, rng)
            for crop in crops
        ]
        cameras = np.unique([crop.viewpoint for crop in crops], return_inverse=True)[1]
        return Batch(
            images=torch.tensor(np.stack(pixels), device=processor),
            people=torch.tensor([self._people[crop.person] for crop in crops], device=processor),
            cameras=torch.tensor(cameras, device=processor),
        )

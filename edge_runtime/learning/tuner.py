"""Tuning prompts on a device's own images. This and its batches are what need torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from fedprompt.core.progress import Cancelled, never, with_progress
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.crops import Labelled
from fedprompt.edge_runtime.federation.privacy import CLAIMED_SAMPLES, check_privacy, privatised
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.learning.batches import Batches
from fedprompt.edge_runtime.local_state import CARRIED, prior_of
from fedprompt.formats.compression import compress
from fedprompt.formats.prompts import Prompts, Update, backbone_shapes, check_update
from fedprompt.formats.tensorfile import Tensors, prefixed, under
from fedprompt.methods import method_of, options_of
from fedprompt.methods.base import Start, TuningSettings
from fedprompt.model.towers import Towers, gpu_memory_explained

_ItemsOfRound: TypeAlias = Callable[[Prompts, Cancelled], Sequence[Labelled]]


@dataclass(frozen=True, kw_only=True)
class Tuned:
    """The result of one round of local training."""

    update: Update
    local_state: Tensors
    mean_loss: float


class Tuner:
    """Runs a round of local training, and makes the update to send.

    The same seed, name, images and starting tensors give the same update, but for privacy's noise.
    """

    def __init__(
        self,
        runner: Runner,
        towers: Towers,
        items: Sequence[Labelled] | _ItemsOfRound,
        settings: TuningSettings,
        *,
        name: str,
        seed: int = 0,
    ) -> None:
        check_privacy(runner.bundle, settings)
        self._bundle = runner.bundle
        self._towers = towers
        self._settings = settings
        self._method = method_of(runner.bundle)
        self._name = name
        self._seed = seed
        encode = runner.features if self._method.caches_features else None
        batches_of = partial(Batches, towers, settings=settings, encode=encode)
        self._batches_for: Callable[[Prompts, Cancelled], Batches]
        if callable(items):
            self._batches_for = lambda start, cancelled: batches_of(items(start, cancelled))
        else:
            fixed = batches_of(items)
            self._batches_for = lambda *_: fixed

    @gpu_memory_explained()
    def tune(self, start: Prompts, local_state: Tensors, cancelled: Cancelled = never) -> Tuned:
        """Tune for the round after `start`."""
        number = start.header.round + 1
        data = self._batches_for(start, cancelled)
        rng = seeded_rng(self._seed, self._name, number)
        prior = prior_of(self._bundle, data.items)
        learner = self._method.learner(
            self._towers,
            options_of(self._bundle, start),
            self._settings,
            Start(
                tensors=start.tensors,
                local_state=local_state | prior,
                names=data.names,
                rng=rng,
                round=number,
            ),
        )
        learner.survey(data.in_order(f"Round {number}, batches surveyed", cancelled))
        batches = data.shuffled(rng)
        steps = range(self._settings.step_count(len(data.items)))
        losses = [
            learner.step(next(batches))
            for _ in with_progress(steps, f"Round {number}, steps done", cancelled)
        ]
        tensors = learner.upload()
        check_update(
            tensors, f"The update for round {number}", self._bundle, backbone_shapes(start.tensors)
        )
        loss = float(np.mean(losses))
        carried = under(CARRIED, local_state)
        update, carried = self._to_send(start, tensors, len(data.items), loss, carried)
        kept = learner.local_state() | prior | prefixed(CARRIED, carried)
        return Tuned(update=update, local_state=kept, mean_loss=loss)

    def _to_send(
        self, start: Prompts, tensors: Tensors, samples: int, loss: float | None, carried: Tensors
    ) -> tuple[Update, Tensors]:
        """The noised and compressed update, and the rounding error that the next one carries."""
        settings = self._settings
        if settings.privacy_noise:
            tensors = privatised(tensors, start.tensors, self._method.untuned, settings)
            samples = CLAIMED_SAMPLES
            loss = None
        sent, carried = compress(tensors, start.tensors, settings.encoding, carried)
        return Update.create(start, sent, sender=self._name, samples=samples, loss=loss), carried

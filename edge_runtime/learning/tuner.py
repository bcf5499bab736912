"""Tuning prompts on batches of a device's own images. It needs torch."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from fedprompt.core.architecture import ModelSpec
from fedprompt.core.errors import BrokenImageError, TooFewImagesError
from fedprompt.core.images import to_pixels
from fedprompt.core.progress import Cancelled, with_progress
from fedprompt.core.seeding import seeded_rng, shuffled_batches
from fedprompt.data.batches import augment, balanced_batches
from fedprompt.data.crops import Labelled, readable
from fedprompt.data.tracks import TrackCrop
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.learning.schedule import Shift
from fedprompt.edge_runtime.learning.updates import ItemsOfRound, Trained, UpdateMaker
from fedprompt.edge_runtime.state_folder import prior_of
from fedprompt.formats.prompts import Prompts
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods import options_of
from fedprompt.methods.base import (
    Batch,
    ClassTuning,
    Learner,
    Proxies,
    ReidTuning,
    Start,
    TuningSettings,
)
from fedprompt.model.towers import Towers, gpu_memory_explained

_SURVEY_BATCH = 32


class Batches:
    """A data loader over a device's labelled images.

    With `encode`, batches hold the engine's features, each computed once, in place of pixels.
    """

    def __init__(
        self,
        spec: ModelSpec,
        tensor: Callable[[np.ndarray], Tensor],
        items: Sequence[Labelled],
        settings: TuningSettings,
        encode: Callable[[np.ndarray], np.ndarray] | None,
    ) -> None:
        self.items = list(items)
        self.names = spec.classes or sorted({item.label for item in items})
        self.settings = settings
        self._spec = spec
        self._tensor = tensor
        self._encode = encode
        self._positions = {name: index for index, name in enumerate(self.names)}
        self._features: dict[Labelled, np.ndarray] = {}

    def shuffled(self, rng: np.random.Generator) -> Iterator[Batch]:
        """Endless, and augmented."""
        while True:
            try:
                for items in self._sample(rng):
                    yield self._load(items, rng)
            except BrokenImageError:
                self._drop_broken()

    def in_order(self, label: str, cancelled: Cancelled) -> Iterator[Batch]:
        items = self.items
        for start in with_progress(range(0, len(items), _SURVEY_BATCH), label, cancelled):
            block = items[start : start + _SURVEY_BATCH]
            try:
                yield self._load(block, None)
            except BrokenImageError:
                self._drop_broken()
                if block := [item for item in block if item in self.items]:
                    yield self._load(block, None)

    def _sample(self, rng: np.random.Generator) -> Iterator[Sequence[Labelled]]:
        settings = self.settings
        items = self.items
        if isinstance(settings, ReidTuning):
            return balanced_batches(
                items, settings.people_per_batch, settings.crops_per_person, rng
            )
        assert isinstance(settings, ClassTuning)
        batches = shuffled_batches(len(items), settings.batch_size, rng)
        return ([items[row] for row in rows] for rows in batches)

    def _drop_broken(self) -> None:
        """For files that changed since the start."""
        self.items = readable(self.items)
        if len({item.label for item in self.items}) < (1 if self._spec.classes else 2):
            raise TooFewImagesError(
                "Too few images can still be read. Restore the data folder and start again."
            )

    def _load(self, items: Sequence[Labelled], rng: np.random.Generator | None) -> Batch:
        if self._encode:
            # One at a time, so that a feature cannot depend on the batch that first needed it.
            for item in (item for item in items if item not in self._features):
                self._features[item] = self._encode(self._pixels([item], None))[0]
            inputs = np.stack([self._features[item] for item in items])
        else:
            inputs = self._pixels(items, rng)
        cameras = np.unique([item.viewpoint for item in items], return_inverse=True)[1]
        return Batch(
            inputs=self._tensor(inputs),
            labels=self._tensor(np.array([self._positions[item.label] for item in items])),
            cameras=self._tensor(cameras),
            proxies=self._proxies(items, rng) if rng else None,
        )

    def _proxies(self, items: Sequence[Labelled], rng: np.random.Generator) -> Proxies | None:
        """One for each person who has any."""
        known = {i.label: i.proxies for i in items if isinstance(i, TrackCrop) and i.proxies}
        if not known:
            return None
        vectors = np.stack([own[int(rng.integers(len(own)))] for own in known.values()])
        labels = np.array([self._positions[label] for label in known])
        return Proxies(self._tensor(vectors), self._tensor(labels))

    def _pixels(self, items: Sequence[Labelled], rng: np.random.Generator | None) -> np.ndarray:
        images = [to_pixels(item.open(), self._spec.architecture) for item in items]
        if rng:
            images = [augment(image, self.settings.erase_probability, rng) for image in images]
        return np.stack(images)


class Tuner(UpdateMaker):
    """Trains a round's update with torch.

    The same seed, name, images and starting tensors give the same update, but for privacy's noise.
    """

    def __init__(
        self,
        runner: Runner,
        towers: Towers,
        items: Sequence[Labelled] | ItemsOfRound,
        settings: TuningSettings,
        *,
        name: str,
        seed: int = 0,
    ) -> None:
        super().__init__(runner.bundle, settings, name)
        self._towers = towers
        self._seed = seed
        encode = runner.features if self._method.caches_features else None
        batches_of = partial(Batches, towers.spec, towers.tensor, settings=settings, encode=encode)
        self._batches_for: Callable[[Prompts, Cancelled], Batches]
        if callable(items):
            self._batches_for = lambda start, cancelled: batches_of(items(start, cancelled))
        else:
            fixed = batches_of(items)
            self._batches_for = lambda *_: fixed

    @gpu_memory_explained()
    def _train(self, start: Prompts, local_state: Tensors, shift: Shift) -> Trained:
        number, cancelled = start.header.round + 1, shift.give_way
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
        loss = take_steps(learner, data, rng, shift, number)
        return Trained(
            tensors=learner.upload(),
            local_state=learner.local_state() | prior,
            samples=len(data.items),
            mean_loss=loss,
        )


def take_steps(
    learner: Learner, data: Batches, rng: np.random.Generator, shift: Shift, number: int
) -> float:
    """Take those of the round with this number, and return their mean loss."""
    batches = data.shuffled(rng)
    count = data.settings.step_count(len(data.items))
    reported = with_progress(range(count), f"Round {number}, steps done")
    losses = []
    for progress, _ in zip(shift.steps(count), reported, strict=False):
        learner.advance_to(progress)
        losses.append(learner.step(next(batches)))
    return float(np.mean(losses))

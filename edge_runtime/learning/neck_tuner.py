"""Working out a neck from the engine's features of a device's crops. No torch."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fedprompt.core.errors import TooFewImagesError
from fedprompt.core.progress import Cancelled
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.crops import Labelled, by_person
from fedprompt.edge_runtime.inference.bulk import run_readable
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.learning.schedule import Shift
from fedprompt.edge_runtime.learning.updates import ItemsOfRound, Trained, UpdateMaker
from fedprompt.formats.prompts import Prompts
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import TuningSettings
from fedprompt.methods.fedbprompt.neck import VARIATION, neck_tensors, within_person_scatter
from fedprompt.methods.own_part import as_own_part

_MAX_PEOPLE = 2000  # in a round
_CROPS_A_CAMERA = 2  # of each person
_STRENGTH = 2  # of the damping, beside that of a neck which prompts learn through


class NeckTuner(UpdateMaker):
    """Makes a round's update for a fixed model, in one pass. Prompts go back as they came."""

    def __init__(
        self,
        runner: Runner,
        items: Sequence[Labelled] | ItemsOfRound,
        settings: TuningSettings,
        *,
        name: str,
        seed: int = 0,
    ) -> None:
        super().__init__(runner.bundle, settings, name)
        self._runner = runner
        self._items = items
        self._seed = seed

    def _train(self, start: Prompts, local_state: Tensors, shift: Shift) -> Trained:
        items = self._items(start, shift.give_way) if callable(self._items) else self._items
        rng = seeded_rng(self._seed, self._name, start.header.round + 1)
        return self._train_on(items, start, rng, shift)

    def _train_on(
        self, items: Sequence[Labelled], start: Prompts, rng: np.random.Generator, shift: Shift
    ) -> Trained:
        crops, features = _embedded(self._runner.trying(start), _sample(items, rng), shift.give_way)
        people = np.array([crop.label for crop in crops])
        if len(set(people)) == len(people):
            raise TooFewImagesError("Nobody has two crops that can be read. Restore the data.")
        cameras = np.array([crop.viewpoint for crop in crops])
        scatter = within_person_scatter(features, people, cameras)
        spread_of_all = 2 * features.var(0).sum()  # the mean squared distance between strangers
        tensors = neck_tensors(scatter, features.mean(0), len(start.tensors[VARIATION]))
        tensors[VARIATION] *= _STRENGTH**0.5
        return Trained(
            tensors=start.tensors | tensors,
            local_state=as_own_part({VARIATION: tensors[VARIATION]}, start),
            samples=len(items),
            mean_loss=float(np.trace(scatter) / max(spread_of_all, np.finfo(np.float32).tiny)),
        )


def _embedded(
    runner: Runner, crops: list[Labelled], cancelled: Cancelled
) -> tuple[list[Labelled], np.ndarray]:
    """Those that can be read, and their features."""
    rows, readable = run_readable(runner.features, crops, lambda crop: crop.open(), cancelled)
    return [crops[row] for row in np.flatnonzero(readable)], rows[readable]


def _sample(items: Sequence[Labelled], rng: np.random.Generator) -> list[Labelled]:
    people = list(by_person(items).values())
    chosen = []
    for index in rng.permutation(len(people))[:_MAX_PEOPLE]:
        cameras = defaultdict(list)
        for row in rng.permutation(len(own := people[index])):
            cameras[own[row].viewpoint].append(own[row])
        chosen += [crop for crops in cameras.values() for crop in crops[:_CROPS_A_CAMERA]]
    return chosen

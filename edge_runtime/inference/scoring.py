"""Scoring held-out data through the engine."""

from collections.abc import Sequence

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.metrics import Embedded, match_ranks, summarise_ranks
from fedprompt.core.progress import Cancelled, never
from fedprompt.core.standardising import standardised_by_camera
from fedprompt.data.classes import Example
from fedprompt.data.crops import Crop, Crops, Dataset, Trial
from fedprompt.edge_runtime.inference.bulk import run_readable
from fedprompt.edge_runtime.inference.classifier import Classifier
from fedprompt.edge_runtime.inference.embedder import Embedder


class EmbeddedCrops:
    """The vectors of a data set's test crops, each embedded once however many trials use it."""

    def __init__(self, embedder: Embedder, dataset: Dataset, cancelled: Cancelled = never) -> None:
        crops = dataset.test
        self._trials = dataset.trials
        self._vectors, readable = run_readable(embedder, crops, Crop.open, cancelled)
        self._rows = {crop: row for row, crop in enumerate(crops) if readable[row]}
        self._people = np.unique([crop.person for crop in crops], return_inverse=True)[1]
        self._cameras = np.unique([crop.viewpoint for crop in crops], return_inverse=True)[1]

    def standardise(self) -> None:
        """Each camera by its own test crops, whose labels are not used."""
        rows = np.array(list(self._rows.values()), dtype=int)
        self._vectors[rows] = standardised_by_camera(self._vectors[rows], self._cameras[rows])

    def select(self, crops: Crops) -> tuple[list[Crop], Embedded]:
        """Those of the crops that could be read, and their vectors."""
        kept = [crop for crop in crops if crop in self._rows]
        rows = np.array([self._rows[crop] for crop in kept], dtype=int)
        return kept, Embedded(
            vectors=self._vectors[rows], people=self._people[rows], cameras=self._cameras[rows]
        )

    def ranks(self, trials: Sequence[Trial] | None = None) -> list[np.ndarray]:
        """In those of the data set's trials, or in all."""
        return [
            found
            for trial in (self._trials if trials is None else trials)
            for found in match_ranks(self.select(trial.query)[1], self.select(trial.gallery)[1])
        ]

    def scores(self) -> dict[str, float]:
        """mAP, rank1, rank5, rank10 and mINP in percent, then how many crops they rest on."""
        ranks = self.ranks()
        return summarise_ranks(ranks) | {
            "queries": len(ranks),
            "images": len(self._rows),
            "broken_images": len(self._vectors) - len(self._rows),
        }


def score(embedder: Embedder, dataset: Dataset, *, standardise: bool = False) -> dict[str, float]:
    crops = EmbeddedCrops(embedder, dataset)
    if standardise:
        crops.standardise()
    return crops.scores()


def correctness(
    classifier: Classifier, examples: Sequence[Example], cancelled: Cancelled = never
) -> np.ndarray:
    """Whether each example that can be read is classified rightly."""
    rows, readable = run_readable(classifier.probabilities, examples, Example.open, cancelled)
    if not readable.any():
        raise FedPromptError("None of the images to score can be read. Copy them again.")
    predicted = np.array(classifier.classes)[rows[readable].argmax(1)]
    return predicted == np.array([example.label for example in examples])[readable]


def score_classes(classifier: Classifier, examples: Sequence[Example]) -> dict[str, float]:
    """Top-1 accuracy in percent, then how many images it rests on."""
    right = correctness(classifier, examples)
    return {
        "accuracy": 100 * float(right.mean()),
        "images": len(right),
        "broken_images": len(examples) - len(right),
    }

"""Reading data and scoring it through the engine, for re-identifying and for classifying."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.metrics import Embedded, match_ranks, summarise_ranks
from fedprompt.core.progress import Cancelled, never
from fedprompt.core.standardising import standardised_by_camera
from fedprompt.data import checks
from fedprompt.data.classes import ClassData, Example, among, read_class_data
from fedprompt.data.crops import Crop, Crops, Dataset, Labelled, Split, Trial, readable
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime.inference.bulk import run_readable
from fedprompt.edge_runtime.inference.classifier import Classifier
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.formats.bundle import Bundle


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
        """Standardise each camera by its own test crops, whose labels are not used."""
        rows = np.array(list(self._rows.values()), dtype=int)
        self._vectors[rows] = standardised_by_camera(self._vectors[rows], self._cameras[rows])

    def _select(self, crops: Crops) -> Embedded:
        """Pick those of the crops that could be read."""
        rows = np.array([self._rows[crop] for crop in crops if crop in self._rows], dtype=int)
        return Embedded(
            vectors=self._vectors[rows], people=self._people[rows], cameras=self._cameras[rows]
        )

    def ranks(self, trials: Sequence[Trial] | None = None) -> list[np.ndarray]:
        """Rank each query's matches, in these of the data set's trials or in all."""
        return [
            found
            for trial in (self._trials if trials is None else trials)
            for found in match_ranks(self._select(trial.query), self._select(trial.gallery))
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


def open_runner(
    bundle: Bundle,
    *,
    engine: str = "auto",
    threads: int | None = None,
    batch_size: int = 8,
    allows_bf16: bool = False,
) -> Embedder | Classifier:
    if bundle.spec.classes:
        return Classifier(bundle, engine=engine, threads=threads, batch_size=batch_size)
    return Embedder(
        bundle, engine=engine, threads=threads, batch_size=batch_size, allows_bf16=allows_bf16
    )


def read_data(bundle: Bundle, folder: Path, split: Split | None = None) -> Dataset | ClassData:
    return read_class_data(folder, split) if bundle.spec.classes else read_dataset(folder, split)


def training_items(bundle: Bundle, data: Dataset | ClassData) -> Sequence[Labelled]:
    """The training images that can be read."""
    if isinstance(data, Dataset):
        return checks.crops_for_tuning(data)
    if examples := readable(among(bundle.spec.classes, data.train, data.root)):
        return examples
    raise FedPromptError(
        f"{data.root} has no readable training images. Add a train folder, or lower --holdout."
    )


def check_scorable(data: Dataset | ClassData) -> None:
    if isinstance(data, Dataset):
        checks.check_scorable(data)
    elif not data.test:
        raise FedPromptError(
            f"{data.root} has no held-out images to score. Raise --holdout, or add a test folder."
        )


def score_held_out(
    runner: Runner, data: Dataset | ClassData, *, standardise: bool = False
) -> dict[str, float]:
    if isinstance(runner, Embedder) and isinstance(data, Dataset):
        return score(runner, data, standardise=standardise)
    assert isinstance(runner, Classifier) and isinstance(data, ClassData)
    return score_classes(runner, among(runner.classes, data.test, data.root))

"""What differs between re-identifying and classifying, for code that does either."""

from collections.abc import Sequence
from pathlib import Path

from fedprompt.core.errors import FedPromptError
from fedprompt.data import checks
from fedprompt.data.classes import ClassData, among, read_class_data
from fedprompt.data.crops import Dataset, Labelled, Split, readable
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime.inference.classifier import Classifier
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.inference.scoring import score, score_classes
from fedprompt.formats.bundle import Bundle


def open_runner(
    bundle: Bundle, *, engine: str = "auto", threads: int | None = None, batch_size: int = 8
) -> Embedder | Classifier:
    kind = Classifier if bundle.spec.classes else Embedder
    return kind(bundle, engine=engine, threads=threads, batch_size=batch_size)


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

"""What the driver and its workers say to each other: safetensors, with a JSON header."""

from typing import Literal

from fedprompt.core.records import Versioned
from fedprompt.experiments.fleet import Scores
from fedprompt.experiments.steps import Recipe
from fedprompt.formats.bundle import Manifest
from fedprompt.formats.prompts import PromptsHeader, UpdateHeader

# Prefixes of a message's tensors.
GLOBAL = "global/"
LOCAL = "local/"


def update_prefix(index: int) -> str:
    return f"update/{index}/"


class Assignment(Versioned):
    """What a worker needs to take part in a trial. Files are named by their SHA-256."""

    trial: str
    run: str
    manifest: Manifest
    recipe: Recipe
    fleet: str  # the file that lists its devices and their images
    images: list[str]  # the files that hold those images


class Request(Versioned):
    """One step of a trial."""

    assignment: Assignment
    live_trials: list[str]  # a worker forgets any other
    step: Literal["first_tensors", "tune", "aggregate", "score"]
    subject: str = ""  # the device to tune, or the test set to score
    prompts: PromptsHeader | None = None
    updates: dict[str, UpdateHeader] = {}  # noqa: RUF012 (pydantic copies it)


class Reply(Versioned):
    """A step's result, or the error that a user should see."""

    error: str | None = None
    warnings: list[str] = []  # noqa: RUF012
    prompts: PromptsHeader | None = None
    update: UpdateHeader | None = None
    mean_loss: str = "nan"  # as text, since JSON has no infinity
    scores: Scores = {}  # noqa: RUF012

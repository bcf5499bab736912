"""What a trial needs of its data, whichever the task."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, Protocol

from fedprompt.core.errors import FedPromptError
from fedprompt.core.prompts import Prompts
from fedprompt.core.records import suggest
from fedprompt.core.tensorfile import Tensors
from fedprompt.data.labelled import Labelled
from fedprompt.data.splits import Split

VALIDATION = Split(holdout=0.2, seed=1)
OF_SITE = " of "  # joins a score's name to that of one site


class Fleet(Protocol):
    @property
    def training(self) -> Mapping[str, Sequence[Labelled]]:
        """The images of each device that tunes."""

    def score(
        self, model: Any, prompts: Prompts | None, local_states: Mapping[str, Tensors]
    ) -> dict[str, float]:
        """Scores in percent, the headline one first."""


def mean_scores(each: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """A site's score is averaged where it occurs. Any other counts only if it occurs in all."""
    means = {}
    for key in dict.fromkeys(key for scores in each for key in scores):
        values = [scores[key] for scores in each if key in scores]
        if OF_SITE in key or len(values) == len(each):
            means[key] = fmean(values)
    return means


def left_out_domains(leave_out: str | None, domains: Sequence[str]) -> Sequence[str | None]:
    """One entry for each fold of the experiment."""
    if leave_out is None:
        return [None]
    if len(domains) < 2:
        raise FedPromptError("leave_out needs data with 2 domains or more. Remove it, or add some.")
    chosen = [domain for domain in domains if leave_out in ("each", domain.lower())]
    if not chosen:
        raise FedPromptError(
            f"No domain {leave_out!r} to leave out. {suggest(leave_out, [*domains, 'each'])}"
        )
    return chosen

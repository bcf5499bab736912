"""What a trial needs of its data, whichever the task."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, Protocol, TypeAlias

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import suggest
from fedprompt.data.crops import Labelled, Split
from fedprompt.formats.prompts import Prompts
from fedprompt.formats.tensorfile import Tensors

VALIDATION = Split(holdout=0.2, seed=1)
OF_SITE = " of "  # joins a score's name to that of one site

Scores: TypeAlias = dict[str, float]  # in percent, the headline one first


class Fleet(Protocol):
    """Simulated devices, with the images that they tune and are scored on."""

    @property
    def training(self) -> Mapping[str, Sequence[Labelled]]:
        """The images of each device that tunes."""

    @property
    def test_sets(self) -> list[str]:
        """What can be scored apart from the rest. A device's own test set has its name."""

    def score(
        self, test_set: str, model: Any, prompts: Prompts | None, local_state: Tensors
    ) -> Scores:
        """The scores on one test set."""

    def join(self, each: Mapping[str, Scores]) -> Scores:
        """The fleet's scores, from those on every test set."""


def mean_scores(each: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """A site's score is averaged where it occurs. Any other counts only if it occurs in all."""
    means = {}
    for key in dict.fromkeys(key for scores in each for key in scores):
        values = [scores[key] for scores in each if key in scores]
        if OF_SITE in key or len(values) == len(each):
            means[key] = fmean(values)
    return means


def left_out_domains(
    leave_out: str | list[str] | None, domains: Sequence[str]
) -> Sequence[str | None]:
    """One entry for each fold of the experiment."""
    if leave_out is None or leave_out == []:
        return [None]
    if len(domains) < 2:
        raise FedPromptError("leave_out needs data with 2 domains or more. Remove it, or add some.")
    names = [leave_out] if isinstance(leave_out, str) else leave_out
    for name in names:
        if name not in ("each", *map(str.lower, domains)):
            raise FedPromptError(
                f"No domain {name!r} to leave out. {suggest(name, [*domains, 'each'])}"
            )
    return [domain for domain in domains if "each" in names or domain.lower() in names]

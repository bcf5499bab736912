"""Identity-disjoint splits for data that comes without one."""

import logging
from dataclasses import dataclass
from pathlib import Path

from fedprompt.core.errors import FedPromptError
from fedprompt.core.seeding import stable_hash
from fedprompt.data.crops import Crop, Crops, Trial

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Split:
    holdout: float = 0.5  # the share of people kept out of tuning, for scoring
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.holdout <= 1:
            raise FedPromptError(f"The holdout is {self.holdout}. Give a share from 0 to 1.")

    def report_unused(self, root: Path) -> None:
        """For data that brings its own split."""
        if self != Split():
            log.warning("%s has its own split, so a holdout or split seed has no effect.", root)

    def apply(self, crops: Crops) -> tuple[list[Crop], list[Crop]]:
        """Return the training crops and the held-out ones."""
        # Ordered by hash, not shuffled: adding a person moves at most one other across the line.
        people = sorted({crop.person for crop in crops}, key=lambda p: stable_hash(self.seed, p))
        held_out = set(people[int(len(people) * (1 - self.holdout) + 1e-9) :])
        return (
            [crop for crop in crops if crop.person not in held_out],
            [crop for crop in crops if crop.person in held_out],
        )


def all_against_all(crops: Crops) -> list[Trial]:
    return [Trial(crops, crops)]


def camera_against_camera(crops: Crops) -> list[Trial]:
    """The protocol of two-camera data sets: search each camera from the other."""
    first = min((crop.viewpoint for crop in crops), default=None)
    one = [crop for crop in crops if crop.viewpoint == first]
    other = [crop for crop in crops if crop.viewpoint != first]
    return [Trial(one, other), Trial(other, one)]

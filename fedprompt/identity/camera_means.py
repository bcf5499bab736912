"""What each camera's stored vectors have in common, which is taken off them."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from fedprompt.core.standardising import CameraMean
from fedprompt.identity.database import Database, Embedded
from fedprompt.identity.limits import PEOPLE_TO_STANDARDISE

_RECENT_PEOPLE = 500


class CameraMeans:
    """Of one set of prompts. The view None stands for all cameras."""

    def __init__(self, database: Database, version: str, newest_first: Iterable[Embedded]) -> None:
        self._means: dict[str | None, CameraMean] = {}
        self.people: np.ndarray | None = None  # the vectors behind the mean of all cameras
        for view, keys in _one_of_each_person(newest_first).items():
            if len(keys) < PEOPLE_TO_STANDARDISE:
                continue
            if vectors := [vector for _, vector in database.vectors(keys, version)]:
                self._means[view] = CameraMean.of(stacked := np.stack(vectors))
                if view is None:
                    self.people = stacked

    def standardise(self, vector: np.ndarray, view: str | None) -> np.ndarray:
        """A camera that few have passed, or a picture, takes the mean of all cameras."""
        mean = self._means.get(view) or self._means.get(None)
        return mean.standardise(vector) if mean else vector


def _one_of_each_person(newest_first: Iterable[Embedded]) -> dict[str | None, list[int]]:
    """Or someone who is always there would become the mean."""
    people: dict[str | None, dict[int, int]] = defaultdict(dict)
    for key, person, view in newest_first:
        for own in (people[view], people[None]):
            if len(own) < _RECENT_PEOPLE:
                own.setdefault(person, key)
    return {view: list(own.values()) for view, own in people.items()}

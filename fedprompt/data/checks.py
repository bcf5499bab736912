"""Whether data can be tuned on or scored, said before any long work starts."""

import logging
from dataclasses import replace

from fedprompt.core.errors import FedPromptError
from fedprompt.data.crops import Crop, Crops, Dataset, Trial, by_person, crosses_cameras, readable

log = logging.getLogger(__name__)

_CAMERA_HINT = (
    "Name cameras as PERSON/CAMERA/FILE, or with c1, c2 in file names "
    "(docs/reference/experiments.md)."
)


def crops_for_tuning(dataset: Dataset) -> list[Crop]:
    """The training crops that can be read."""
    crops = readable(dataset.train)
    people = by_person(crops)
    if len(people) < 2:
        raise FedPromptError(
            f"{dataset.root} has readable training crops of {len(people)} "
            f"{'person' if len(people) == 1 else 'people'}, and tuning needs 2 or more. "
            "Add people, or hold fewer out with --holdout 0."
        )
    if not crosses_cameras(crops):
        log.warning(
            "In %s, each person was seen by a single camera. Tuning will run, but it learns most "
            "from one person on two cameras, so expect a small gain. %s",
            dataset.root,
            _CAMERA_HINT,
        )
    elif all(crop.camera is None for crop in crops):
        log.info("%s does not say which camera took each crop. %s", dataset.root, _CAMERA_HINT)
    return crops


def check_scorable(dataset: Dataset) -> None:
    crops = dataset.test
    if not crops:
        raise FedPromptError(
            f"{dataset.root} has no held-out people to score. "
            "Raise --holdout, or add the data set's query and gallery folders."
        )
    if len(by_person(crops)) < 2:
        raise FedPromptError(
            f"{dataset.root} has one held-out person, so every match would be right. "
            "Add people, or score them all with --holdout 1."
        )
    if not any(_has_a_match(trial) for trial in dataset.trials):
        if not any(_has_a_match(trial) for trial in without_cameras(dataset).trials):
            raise FedPromptError(
                f"In {dataset.root}, no held-out person has a second crop to be matched with. "
                "Add two or more crops of each person."
            )
        raise FedPromptError(
            f"In {dataset.root}, each held-out person was seen by a single camera, and the "
            "Market-1501 protocol counts only matches from another one. Add a second camera's "
            "crops, or pass --ignore-cameras for scores that run higher than published ones."
        )
    if any(crop.camera is None for crop in crops):
        log.warning(
            "%s has crops without a camera, so matches within one camera count, and scores run "
            "higher than by the Market-1501 protocol. %s",
            dataset.root,
            _CAMERA_HINT,
        )


def without_cameras(dataset: Dataset) -> Dataset:
    """The same data, where any other crop of a person is a match."""

    def forget(crops: Crops) -> list[Crop]:
        return [replace(crop, camera=None) for crop in crops]

    trials = [Trial(forget(trial.query), forget(trial.gallery)) for trial in dataset.trials]
    return replace(dataset, trials=trials)


def _has_a_match(trial: Trial) -> bool:
    gallery = by_person(trial.gallery)
    return any(
        other.viewpoint != query.viewpoint
        for query in trial.query
        for other in gallery.get(query.person, ())
    )

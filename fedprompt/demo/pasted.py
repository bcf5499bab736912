"""Two days of a data set's crops, pasted into video, in place of the shop's."""

import logging
from collections import Counter
from pathlib import Path

from fedprompt.core.errors import FedPromptError
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.crops import Crops, readable
from fedprompt.data.layouts import read_datasets
from fedprompt.diagnostics.scenes.folder import Scene
from fedprompt.diagnostics.scenes.plan import held_out_crops, plan_scene

log = logging.getLogger(__name__)

_CAMERAS = 4
_ARRIVAL_GAP_S = 2.5


def pasted_days(data: Path, people: tuple[int, int] = (50, 30), seed: int = 0) -> list[Scene]:
    """Plan a day of a data set's training people, and one of its held-out people.

    Both are seen by the same cameras: those of the data that have most held-out crops.
    """
    dataset, *others = read_datasets(data)
    if others:
        log.info("%s holds several data sets. Using the first, %s", data, dataset.root)
    held_out = held_out_crops(dataset)
    busiest = dict(Counter(crop.camera for crop in held_out).most_common(_CAMERAS))

    def day_of(crops: Crops, count: int, part: str) -> Scene:
        crops = [crop for crop in crops if crop.camera in busiest]
        found = sorted({crop.person for crop in crops})
        chosen = set(seeded_rng(seed, "demo", part).permutation(found)[:count])
        crops = readable([crop for crop in crops if crop.person in chosen])
        if len({crop.person for crop in crops}) < 2:
            raise FedPromptError(
                f"{dataset.root} has fewer than 2 {part} people for the demo to film. "
                "Add people, or leave --data out."
            )
        passes = plan_scene(crops, seed=seed, arrival_gap_s=_ARRIVAL_GAP_S, return_share=0)
        return Scene(passes=passes, seed=seed, origin=f"pasted crops ({dataset.layout})")

    second = day_of(held_out, people[1], "held-out")
    return [day_of(dataset.train, people[0], "training"), second]

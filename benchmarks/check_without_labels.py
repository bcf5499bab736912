"""How often the check on tracks refuses prompts that are worse, and serves those that are better.

    python -m benchmarks.check_without_labels BUNDLE SITE PROMPTS...

Every pair of prompts that differs by about 3 mAP, or about 1, is judged on random draws of the
people whom a gallery has linked under the first of the two. They are the site's test people.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path

import numpy as np

from benchmarks.remembering import RememberingEmbedder, by_end, identify
from fedprompt.core.progress import never
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.tables import aligned
from fedprompt.data.crops import Dataset
from fedprompt.data.layouts import read_dataset
from fedprompt.data.tracks import SettledPerson
from fedprompt.diagnostics.scenes.plan import plan_scene
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.federation.comparison import is_worse
from fedprompt.edge_runtime.inference.tasks import score
from fedprompt.edge_runtime.learning.track_validation import validator_of_people
from fedprompt.edge_runtime.learning.tracks import Tracks

CHANGES = {"loses 3": (-4.0, -2.0), "gains 1": (0.5, 1.5)}  # of mAP
HELD_OUT = (12, 32, 96)  # people whom two cameras saw
DRAWS = 10


def linked_people(model: Embedder, site: Dataset, folder: Path) -> list[SettledPerson]:
    gallery = Gallery(model, folder / "gallery.sqlite")
    for one in by_end(plan_scene(site)):
        identify(gallery, one)
    gallery.settle()
    people = Tracks(gallery).people().values()
    return [person for person in people if len({track.camera for track in person}) > 1]


def checks(
    models: list[Embedder], site: Dataset, scratch: Path
) -> Iterator[tuple[str, int, np.ndarray, np.ndarray]]:
    """The kind of change, how many were held out, and their scores after and before."""
    true = [score(model, site, standardise=True)["mAP"] for model in models]  # as a gallery matches
    print("mAP:", *(f"{value:.1f}" for value in true), flush=True)
    linked: dict[int, list[SettledPerson]] = {}
    rng = seeded_rng("draws")
    for old, new in permutations(range(len(models)), 2):
        for change in (c for c, (a, b) in CHANGES.items() if a <= true[new] - true[old] <= b):
            if old not in linked:
                linked[old] = linked_people(models[old], site, Path(tempfile.mkdtemp(dir=scratch)))
            for count in (count for count in HELD_OUT * DRAWS if count <= len(linked[old])):
                people = [linked[old][row] for row in rng.permutation(len(linked[old]))]
                validator = validator_of_people(people[:count], people[count:])
                assert validator
                yield change, count, validator(models[new], never), validator(models[old], never)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("site", type=Path)
    parser.add_argument("prompts", type=Path, nargs="+")
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    model = RememberingEmbedder(given.bundle, given.threads)
    models: list[Embedder] = [model.trying(prompts) for prompts in (None, *given.prompts)]
    refusals = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for change, count, new, old in checks(models, read_dataset(given.site), Path(scratch)):
            refusals[change, count].append(is_worse(new, old))
    rows = [
        [change, str(count), str(len(own)), f"{100 * np.mean(own):.0f}%"]
        for (change, count), own in sorted(refusals.items())
    ]
    print(aligned([["change", "held out", "checks", "refused"], *rows]))


if __name__ == "__main__":
    main()

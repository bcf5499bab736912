"""Settle a composed site's doubts from its true labels, and score its ids along the way."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.identity import idf1
from fedprompt.core.tables import aligned
from fedprompt.data.crops import Split
from fedprompt.data.layouts import read_dataset
from fedprompt.diagnostics.scenes.plan import plan_scene
from fedprompt.edge_runtime import Embedder, Gallery

_SCORED_AFTER = (10, 25, 50, 100)  # answers


def settle_doubts(gallery: Gallery, truth: dict[int, str]) -> list[list[str]]:
    """A side is taken for whom most of its sightings show."""
    service = gallery.service

    def row() -> list[str]:
        score = idf1(list(truth.values()), [service.person_of(key).number for key in truth])
        return [str(answers), str(mistakes), f"{score:.1f}"]

    answers = 0
    mistakes = 0
    rows = [row()]
    while answers < _SCORED_AFTER[-1] and (found := service.most_doubtful(1)):
        sides = found[0].first, found[0].second
        first, second = (Counter(truth[seen.key] for seen in side.sightings) for side in sides)
        is_same = first.most_common(1)[0][0] == second.most_common(1)[0][0]
        service.settle_doubt(found[0].number, is_same)
        gallery.settle()
        answers += 1
        mistakes += is_same != (sides[0].person == sides[1].person)
        if answers in _SCORED_AFTER:
            rows.append(row())
    return rows if rows[-1][0] == str(answers) else [*rows, row()]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.doubts", description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path, help="crops to compose a site of")
    parser.add_argument("--people", type=int, default=150)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    passes = plan_scene(read_dataset(arguments.data, Split(holdout=1)), people=arguments.people)
    print(f"{len(passes)} tracks of {arguments.people} people", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        embedder = Embedder(arguments.bundle, threads=arguments.threads)
        gallery = Gallery(embedder, Path(folder, "gallery"))
        truth = {}
        for one in sorted(passes, key=lambda one: one.end):
            crops = [np.asarray(crop.open()) for crop in one.crops]
            seen = gallery.identify(crops, one.camera, start=one.start, end=one.end)
            truth[seen.key] = one.person
        gallery.settle()
        print(aligned([["answers", "mistakes found", "IDF1"], *settle_doubts(gallery, truth)]))


if __name__ == "__main__":
    main()

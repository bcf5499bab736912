"""Feed tracks to a gallery, and score its ids, with their real times and without."""

import argparse
import re
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from fedprompt.core.tables import aligned
from fedprompt.data.crops import Crop, Split
from fedprompt.data.layouts import read_dataset
from fedprompt.diagnostics.scenes.plan import Pass, plan_scene
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.protocol.tracks import FIRST_CROPS, Embedding, TrackUpdate

_MARKET_NAME = re.compile(r"(-?\d+)_c(\d)s(\d)_(\d+)")  # person, camera, sequence, frame
_MARKET_RATE = 25
_MARKET_CAMERAS = range(1, 6)  # an hour is missing from the sixth's clock
_NEW_TRACK_AFTER_S = 20


def market_passes(
    root: Path, folders: tuple[str, ...] = ("bounding_box_test", "query")
) -> list[Pass]:
    """The people of these folders at their real times. A camera's sequences follow each other."""
    fields = {
        path: tuple(map(int, found.groups()))
        for path in sorted(root.glob("*/*.jpg"))
        if (found := _MARKET_NAME.match(path.name))
    }
    lengths = defaultdict[tuple[int, int], int](int)
    for _, camera, sequence, frame in fields.values():
        lengths[camera, sequence] = max(lengths[camera, sequence], frame)
    timed = defaultdict(list)
    for path, (person, camera, sequence, frame) in fields.items():
        if path.parent.name in folders and person > 0 and camera in _MARKET_CAMERAS:
            frame += sum(lengths[camera, earlier] for earlier in range(sequence))
            timed[str(person), f"c{camera}"].append((frame / _MARKET_RATE, path))
    passes = []
    for (person, camera), seen in timed.items():
        times, paths = zip(*sorted(seen), strict=True)
        breaks = np.flatnonzero(np.diff(times) > _NEW_TRACK_AFTER_S) + 1
        for rows in np.split(np.arange(len(times)), breaks):
            chosen = rows[np.unique(np.linspace(0, len(rows) - 1, FIRST_CROPS).round().astype(int))]
            crops = tuple(Crop(path=paths[row], person=person, camera=camera) for row in chosen)
            start, end = times[rows[0]], times[rows[-1]]
            passes.append(Pass(person=person, camera=camera, start=start, end=end, crops=crops))
    return passes


def shuffled(passes: list[Pass]) -> list[Pass]:
    """Each track takes the start of another, and lasts no time, so that time says nothing."""
    starts = np.random.default_rng(0).permutation([one.start for one in passes])
    starts += np.arange(len(passes)) * 1e-6  # no two at once
    return [replace(one, start=at, end=at) for one, at in zip(passes, starts.tolist(), strict=True)]


def idf1(truth: list[str], given: list[int]) -> float:
    """Over tracks: the share that one assignment of ids to people gets right."""
    rows, columns = (np.unique(side, return_inverse=True)[1] for side in (truth, given))
    counts = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(counts, (rows, columns), 1)
    return 100 * counts[linear_sum_assignment(counts, maximize=True)].sum() / len(truth)


def embedded(embedder: Embedder, passes: list[Pass]) -> list[Embedding]:
    with tempfile.TemporaryDirectory() as folder:
        crops = Gallery(embedder, Path(folder, "gallery")).crop_embedder
        return [crops.embedding(crops([crop.open() for crop in one.crops])) for one in passes]


def scores(embedder: Embedder, tracks: list[tuple[Pass, Embedding]]) -> list[str]:
    """Replay the tracks through a service, which needs no engine from then on."""
    tracks = sorted(tracks, key=lambda track: track[0].end)
    with tempfile.TemporaryDirectory() as folder:
        service = Gallery(embedder, Path(folder, "gallery")).service
        seen = [
            service.identify(
                TrackUpdate(key=key, camera=one.camera, start=one.start, end=one.end, embedding=own)
            )
            for key, (one, own) in enumerate(tracks)
        ]
        service.review(settles=True)
        settled = [person.number for one in seen if (person := service.person_of(one.key))]
    truth = [one.person for one, _ in tracks]
    first = [one.person.number for one in seen]
    return [f"{idf1(truth, first):.1f}", f"{idf1(truth, settled):.1f}", str(len(set(settled)))]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.identity", description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path, help="Market-1501, or crops to compose a site of")
    parser.add_argument("--people", type=int, default=300, help="of a composed site")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    if (arguments.data / "bounding_box_test").is_dir():
        passes = market_passes(arguments.data)
    else:
        passes = plan_scene(read_dataset(arguments.data, Split(holdout=1)), people=arguments.people)
    print(f"{len(passes)} tracks of {len({one.person for one in passes})} people", flush=True)
    embedder = Embedder(arguments.bundle, threads=arguments.threads)
    embeddings = embedded(embedder, passes)
    table = [["times", "IDF1 at first", "settled", "ids", "seconds"]]
    for times, ordered in (("real", passes), ("shuffled", shuffled(passes))):
        began = time.monotonic()
        row = scores(embedder, list(zip(ordered, embeddings, strict=True)))
        table.append([times, *row, f"{time.monotonic() - began:.0f}"])
    print(aligned(table))


if __name__ == "__main__":
    main()

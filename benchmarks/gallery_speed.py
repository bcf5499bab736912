"""Time one track in a full gallery, beside the embedding of its crops. The gallery is synthetic."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from fedprompt.core.tables import aligned
from fedprompt.core.vectors import unit
from fedprompt.data.synthetic import draw_strangers
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.identity.limits import MAX_SIGHTINGS
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import (
    BARE,
    FIRST_CROPS,
    Embedding,
    TrackUpdate,
    new_key,
)

_CAMERAS = 8
_TRACKS_PER_PERSON = 4
_TIMED_TRACKS = 400
_AXES = 48  # in which people differ; about as many as a real backbone has
_TRACK_S = 5.0


class Site:
    """People who pass a few cameras, one after another. Each has a look, blurred in each track."""

    def __init__(self, width: int) -> None:
        self._rng = np.random.default_rng(0)
        self._axes = unit(self._rng.standard_normal((_AXES, width)))
        self._clock = time.time() - 2 * MAX_SIGHTINGS

    def visit(self) -> list[tuple[str, float, np.ndarray]]:
        """Each track's camera, start and vector."""
        rng = self._rng
        looks = rng.standard_normal(_AXES) + 0.6 * rng.standard_normal((_TRACKS_PER_PERSON, _AXES))
        self._clock += rng.exponential(6)
        first = rng.integers(_CAMERAS)
        return [
            (f"cam{(first + step) % _CAMERAS}", self._clock + 20 * step, vector.astype(np.float32))
            for step, vector in enumerate(unit(looks @ self._axes))
        ]


def fill(path: Path, site: Site) -> None:
    database = Database(path)
    with database.transaction():
        for _ in range(MAX_SIGHTINGS // _TRACKS_PER_PERSON):
            person = database.get_or_create_person()
            for camera, start, vector in site.visit():
                seen = SightingRecord(
                    new_key(), person, None, camera, time.time(), start, start + _TRACK_S
                )
                database.add(seen)
                database.put_vector(seen.key, BARE, vector)


def measure(bundle: Path, threads: int | None) -> list[str]:
    embedder = Embedder(bundle, threads=threads)
    site = Site(embedder.width)
    crops = [np.asarray(crop) for crop in draw_strangers(FIRST_CROPS)]
    seconds = np.zeros(3)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gallery.sqlite")
        Gallery(embedder, path)  # or the vectors would count as another bundle's
        fill(path, site)
        gallery = Gallery(embedder, path)
        jpegs = tuple(gallery.crop_embedder.as_jpegs(crops))
        for _ in range(_TIMED_TRACKS // _TRACKS_PER_PERSON):
            for camera, start, vector in site.visit():
                track = TrackUpdate(
                    key=new_key(),
                    camera=camera,
                    start=start,
                    end=start + _TRACK_S,
                    embedding=Embedding(vector, BARE),
                    crops=jpegs,
                )
                marks = [time.perf_counter()]
                embedder(crops)
                marks.append(time.perf_counter())
                gallery.service.identify(track)
                marks.append(time.perf_counter())
                gallery.settle()
                seconds += np.diff([*marks, time.perf_counter()])
    means = [f"{1000 * total / _TIMED_TRACKS:.1f} ms" for total in seconds]
    return [*means, f"{seconds[1:].sum() / seconds[0]:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gallery_speed", description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--threads", type=int, help="of the embedder")
    arguments = parser.parse_args()
    headings = [f"embedding {FIRST_CROPS} crops", "identifying", "revising", "ratio"]
    print(aligned([headings, measure(arguments.bundle, arguments.threads)]))


if __name__ == "__main__":
    main()

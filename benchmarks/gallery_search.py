"""Time a search of a full gallery beside the embedding of one crop."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

from fedprompt.core.tables import aligned
from fedprompt.core.vectors import unit
from fedprompt.data.synthetic import draw_strangers
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.gallery.crops import BARE
from fedprompt.identity.database import Database, Stored, new_key
from fedprompt.identity.index import EmbeddingIndex
from fedprompt.identity.limits import MAX_SIGHTINGS


def search(bundle: Path) -> list[str]:
    embedder, crop, rng = Embedder(bundle), draw_strangers(1), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        database = Database(path := Path(folder, "gallery.sqlite"))
        with database.transaction():
            for vector in unit(rng.standard_normal((MAX_SIGHTINGS, embedder.width))):
                database.add(seen := Stored(new_key(), database.person(), None, None, time.time()))
                database.put_vector(seen.key, BARE, vector)
        index, gallery, vector = (
            EmbeddingIndex(database, embedder),
            Gallery(embedder, path),
            embedder(crop)[0],
        )
        jobs = [
            lambda: embedder(crop),
            lambda: database.sightings(index.nearest(vector, None, 256)),
            lambda: gallery.search(crop),
        ]
        embedding, searching, both = map(_milliseconds, jobs)
    return [
        *(f"{ms:.1f} ms" for ms in (embedding, searching, both)),
        f"{searching / embedding:.2f}",
    ]


def _milliseconds(job: Callable[[], object]) -> float:
    times = []
    for _ in range(60):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return 1000 * median(times)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gallery_search", description=__doc__)
    parser.add_argument("bundle", type=Path)
    headings = ["embedding a crop", f"searching {MAX_SIGHTINGS:,}", "both, in a gallery", "ratio"]
    print(aligned([headings, search(parser.parse_args().bundle)]))


if __name__ == "__main__":
    main()

"""Print the speed and memory figures of docs/video.md. Run it on a quiet machine."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import av
import numpy as np

from fedprompt.core.tables import aligned
from fedprompt.core.vectors import unit
from fedprompt.data.mot_rows import read_people
from fedprompt.data.synthetic import draw_strangers
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.gallery.crops import BARE
from fedprompt.edge_runtime.gallery.database import Database, Stored, new_key
from fedprompt.edge_runtime.gallery.index import EmbeddingIndex
from fedprompt.edge_runtime.gallery.limits import MAX_SIGHTINGS


def looped(video: Path, detections: Path, times: int, folder: Path) -> tuple[int, float]:
    """Write the video over and over, with its boxes as detections. Return its frames and rate."""
    rows, count = read_people(detections), 0
    with av.open(str(folder / "in.avi"), "w") as out, (folder / "in.txt").open("w") as text:
        for turn in range(times):
            text.writelines(
                f"{count + r.frame},-1,{r.left},{r.top},{r.width},{r.height},{r.score}\n"
                for r in rows
            )
            with av.open(str(video)) as source:
                own = source.streams.video[0]
                stream = out.streams.video[0] if turn else out.add_stream_from_template(own)
                for packet in (packet for packet in source.demux(own) if packet.size):
                    packet.pts = packet.dts = count
                    packet.time_base, packet.stream = 1 / own.average_rate, stream
                    out.mux(packet)
                    count += 1
                rate = float(own.average_rate)
    return count, rate


def watch(bundle: Path, video: Path, detections: Path, times: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        frames, rate = looped(video, detections, times, Path(folder))
        flags = ["--source", "in.avi", "--detections", "in.txt", "--events", "out.jsonl"]
        program = [sys.executable, "-m", "fedprompt.cli.edge", "run", "--bundle", bundle.resolve()]
        began = time.monotonic()
        _, status, usage = os.wait4(subprocess.Popen([*program, *flags], cwd=folder).pid, 0)
        speed = frames / (time.monotonic() - began)
    if status:
        sys.exit("edge_runtime failed.")
    return [
        f"{frames:,}",
        f"{speed:.0f}",
        f"{speed / rate:.1f}x",
        f"{usage.ru_maxrss / 1024:.0f} MB",
    ]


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
    parser = argparse.ArgumentParser(prog="python -m benchmarks.video", description=__doc__)
    for name in ("bundle", "video", "detections"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    rows = [watch(given.bundle, given.video, given.detections, times) for times in (1, 10)]
    print(aligned([["frames", "a second", "of real time", "peak memory"], *rows]), flush=True)
    headings = ["embedding a crop", f"searching {MAX_SIGHTINGS:,}", "both, in a gallery", "ratio"]
    print(aligned([headings, search(given.bundle)]))


if __name__ == "__main__":
    main()

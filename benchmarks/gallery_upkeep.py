"""Measure a full, synthetic gallery on Linux: its memory, a swap of prompts, and expiry."""

import argparse
import itertools
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.gallery_speed import Site, fill
from fedprompt.core.tables import aligned
from fedprompt.data.synthetic import draw_strangers
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.crops.embedding import as_jpegs
from fedprompt.formats.bundle import FIRST_PROMPTS
from fedprompt.identity.limits import MAX_SIGHTINGS
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.expiry import expire
from fedprompt.identity.store.shrinking import shrinking

_EXPIRING = 0.8
_MB = 1e6


class Peak:
    """This process's greatest resident memory during some work, above what it has now."""

    def __init__(self) -> None:
        self._base = self._read("VmRSS")

    def during(self, work: Callable[[], object]) -> str:
        Path("/proc/self/clear_refs").write_text("5")
        work()
        return f"{(self._read('VmHWM') - self._base) / _MB:.0f} MB"

    @staticmethod
    def _read(field: str) -> int:
        found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
        assert found
        return 1024 * int(found[1])


def fill_with_crops(path: Path, width: int, jpeg: bytes) -> None:
    fill(path, Site(width))
    Database(path).run("INSERT INTO crops SELECT key, ? FROM sightings ORDER BY stored_at", jpeg)


def memory_and_swap(embedder: Embedder, path: Path) -> list[list[str]]:
    peak, opened = Peak(), []
    rows = [
        ["the index", f"{MAX_SIGHTINGS * embedder.width * 2 / _MB:.0f} MB"],
        ["peak on opening", peak.during(lambda: opened.append(Gallery(embedder, path)))],
    ]
    gallery = opened.pop()
    index = gallery._access._own._index
    index().changes = MAX_SIGHTINGS
    rows.append(["peak in a rebuild", peak.during(lambda: index.rebuild_if_stale(or_old=False))])

    def swap() -> None:
        embedder.load_prompts(embedder.bundle.folder / FIRST_PROMPTS)
        while gallery.matching_round is None:
            gallery._reembedder._work()  # with no rests
        gallery.settle()

    return [*rows, ["peak in a swap", peak.during(swap)]]


def expiry(path: Path) -> list[list[str]]:
    database = Database(path)
    database.run(
        "UPDATE sightings SET stored_at = stored_at - 1e6 "
        "WHERE key IN (SELECT key FROM sightings ORDER BY stored_at LIMIT ?)",
        int(_EXPIRING * MAX_SIGHTINGS),
    )
    journal, before = Path(f"{path}-journal"), path.stat().st_size
    journals, marks = [0], [time.monotonic()]

    def watch(statement: str) -> None:
        if statement == "COMMIT" and journal.exists():
            journals.append(journal.stat().st_size)

    def mark(_: Sequence[int] = ()) -> None:
        marks.append(time.monotonic())

    database._sqlite.set_trace_callback(watch)
    expire(database, mark)
    for _ in shrinking(database, rewrite_up_to=0):
        mark()
    longest_s = max(later - earlier for earlier, later in itertools.pairwise(marks))
    return [
        [f"expiring {_EXPIRING:.0%}", f"{marks[-1] - marks[0]:.0f} s"],
        ["its transactions", str(len(journals) - 1)],
        ["the longest", f"{longest_s:.2f} s"],
        ["the largest journal", f"{max(journals) / _MB:.0f} MB"],
        [
            "the file before and after",
            f"{before / _MB:.0f} and {path.stat().st_size / _MB:.0f} MB",
        ],
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gallery_upkeep", description=__doc__)
    parser.add_argument("bundle", type=Path)
    embedder = Embedder(parser.parse_args().bundle)
    figures = draw_strangers(8)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gallery.sqlite")
        Gallery(embedder, path).search(figures)  # an empty device, with its engine warm
        jpeg = as_jpegs(figures[0].reduce(2), embedder.bundle.architecture.size)[0]
        # In another process, whose freed memory cannot hide any of ours.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(fill_with_crops, (path, embedder.width, jpeg))
        rows = [[f"{MAX_SIGHTINGS:,} sightings of {embedder.width}", ""]]
        print(aligned(rows + memory_and_swap(embedder, path)), flush=True)
        print(aligned(expiry(path)))


if __name__ == "__main__":
    main()

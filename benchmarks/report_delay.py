"""How long a live camera's frames take while a report counts 100,000 synthetic sightings."""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count, cycle
from pathlib import Path

import numpy as np

from benchmarks.gallery_speed import Site, fill
from fedprompt.core.tables import aligned
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.app import favour_video_thread
from fedprompt.edge_runtime.site_link import LocalLink
from fedprompt.edge_runtime.video.pipeline import Camera, Pipeline
from tests.support.scenes import RATE, Walk
from tests.support.stages import ScriptedSource, frames_of, true_boxes

_IDLE_S = 20
_REPORTS = 10


def step_times(step: Callable[[], None], meanwhile: Callable[[], object]) -> list[str]:
    """Give frames at their rate until the other work is done."""
    times_ms = []
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(meanwhile)
        while not work.done():
            began = time.perf_counter()
            step()
            times_ms.append(1000 * (time.perf_counter() - began))
            time.sleep(max(1 / RATE - times_ms[-1] / 1000, 0))
        work.result()
    return [str(len(times_ms)), *(f"{ms:.0f} ms" for ms in np.percentile(times_ms, [50, 95, 100]))]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report_delay", description=__doc__)
    parser.add_argument("bundle", type=Path)
    embedder = Embedder(parser.parse_args().bundle, threads=1)
    favour_video_thread()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gallery.sqlite")
        Gallery(embedder, path)  # or the vectors would count as another bundle's
        fill(path, Site(embedder.width))
        with Gallery(embedder, path) as gallery:
            frames = cycle(frames_of(*(Walk(n, 1 + 12 * n, lane=n % 4) for n in range(40))))
            numbers = count(1)
            source = ScriptedSource("door", [], is_live=True)
            link = partial(LocalLink, gallery)
            pipeline = Pipeline([Camera(source)], true_boxes, link, [], Supervisor())

            def step() -> None:
                number = next(numbers)
                times = {"seconds": number / RATE, "time": time.time()}
                source.script.appendleft(replace(next(frames), number=number, **times))
                pipeline.step()

            source.script.append(None)  # so that it never ends
            works = {
                "nothing": lambda: time.sleep(_IDLE_S),
                "reports": lambda: [gallery.service.report("7d") for _ in range(_REPORTS)],
            }
            rows = [[name, *step_times(step, work)] for name, work in works.items()]
            pipeline.close()
    print(aligned([["meanwhile", "frames", "median", "95 in 100", "longest"], *rows]))


if __name__ == "__main__":
    main()

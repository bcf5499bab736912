"""CPU time to embed a crop with each bundle, on one thread, at the batch sizes that video gives.

Each runs in a process of its own, so that one can be another version's, and they take turns.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

from fedprompt.core.machine import cpu_name
from fedprompt.core.tables import aligned

_REPOSITORY = Path(__file__).resolve().parents[1]
_BATCHES = (1, 2, 4)
# It reads a batch size, and answers with the milliseconds a crop.
_TIMER = """
import sys, time, numpy
from fedprompt.edge_runtime import Embedder
embedder = Embedder(sys.argv[1], engine=sys.argv[2], threads=1)
crops = list(numpy.random.default_rng(0).integers(0, 256, (4, 120, 50, 3), "uint8"))
for batch in map(int, sys.stdin):
    began = time.process_time()
    for start in range(0, len(crops), batch):
        embedder(crops[start : start + batch])
    print(1000 * (time.process_time() - began) / len(crops), flush=True)
"""


def _start(checkout: Path, bundle: Path, engine: str) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-c", _TIMER, bundle.resolve(), engine],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _turn(timer: subprocess.Popen, batch: int) -> float:
    print(batch, file=timer.stdin, flush=True)
    return float(timer.stdout.readline() or sys.exit("A bundle did not run. See the error above."))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.embedding", description=__doc__)
    add = parser.add_argument
    add("bundles", type=Path, nargs="+")
    add("--baseline", type=Path, nargs=2, metavar=("CHECKOUT", "BUNDLE"), help="another version")
    add("--engine", default="openvino")
    add("--turns", type=int, default=7)
    given = parser.parse_args()
    timers = {str(own): _start(_REPOSITORY, own, given.engine) for own in given.bundles}
    if given.baseline:
        timers["baseline"] = _start(*given.baseline, given.engine)
    times = {(name, batch): [] for batch in _BATCHES for name in timers}
    for _ in range(given.turns):
        for (name, batch), own in times.items():
            own.append(_turn(timers[name], batch))
    table = [["median ms a crop", *(f"batch {batch}" for batch in _BATCHES)]]
    for name, timer in timers.items():
        timer.communicate()
        table.append([name, *(f"{statistics.median(times[name, b]):.1f}" for b in _BATCHES)])
    print(f"{cpu_name()}, on {given.engine}\n{aligned(table)}")


if __name__ == "__main__":
    main()

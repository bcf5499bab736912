"""Print the figures of docs/scale.md. Exit with 1 if an update was lost or doubled."""

import argparse
import resource
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.fleet.kills import measure_kills
from benchmarks.fleet.scale import Scale, measure_scale
from fedprompt.core.tables import aligned


def report_scale(sizes: list[int], repeats: int) -> bool:
    headings = ["devices", "counted", "broker alone", "round", "ratio", "handed out", "memory"]
    rows = [[*headings, "aggregator CPU", "devices' CPU"]]
    is_right = True
    for size in sizes:
        runs = []
        for repeat in range(1, repeats + 1):
            print(f"{size:,} devices, run {repeat} of {repeats}", file=sys.stderr)
            with tempfile.TemporaryDirectory() as folder:
                runs.append(measure_scale(size, Path(folder)))
        is_right &= all(run.counted == size and run.mean_is_right for run in runs)
        rows.append(_row(runs))
    print(aligned(rows), flush=True)
    return is_right


def _row(runs: list[Scale]) -> list[str]:
    def timed(seconds: float) -> str:
        return f"{seconds:.2f} s, {runs[0].megabytes / seconds:.0f} MB/s"

    ratios = [run.round_s / run.baseline_s for run in runs]
    return [
        f"{runs[0].devices:,}",
        f"{min(run.counted for run in runs):,}",
        timed(median(run.baseline_s for run in runs)),
        timed(median(run.round_s for run in runs)),
        f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{median(run.handed_out_s for run in runs):.1f} s",
        f"{max(run.memory_mb for run in runs):.0f} MB",
        f"{median(run.aggregator_cpu_s for run in runs):.1f} s",
        f"{median(run.devices_cpu_s for run in runs):.1f} s",
    ]


def report_kills(count: int, seed: int, secure: bool) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        found = measure_kills(count, Path(folder), seed, secure=secure)
    print(aligned([[name.replace("_", " "), str(value)] for name, value in vars(found).items()]))
    return not (found.lost or found.doubled or found.rounds_that_differ + found.devices_that_differ)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=__doc__)
    parser.add_argument("--devices", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--secure", action="store_true", help="kill during secure rounds")
    given = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # Mosquitto needs one for each device
    scaled = not given.devices or report_scale(given.devices, given.repeats)
    survived = not given.kills or report_kills(given.kills, given.seed, given.secure)
    sys.exit(0 if scaled and survived else "An update was lost, doubled or wrongly averaged.")


if __name__ == "__main__":
    main()

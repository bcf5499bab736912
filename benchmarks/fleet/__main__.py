"""Print the figures of docs/results/speed.md. Exit with 1 if an update was lost or doubled."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.fleet.kills import measure_kills
from benchmarks.fleet.sampled import measure_sampled
from benchmarks.fleet.scale import Scale, measure_scale
from fedprompt.core.tables import aligned

_FLOWER_ROUND = Path(__file__).parent.parent / "flower_round.py"


def report_scale(sizes: list[int], repeats: int, flower_python: Path | None) -> bool:
    """Flower's runs take turns with ours, so that both meet the same machine."""
    headings = ["devices", "counted", "round", "handed out", "memory", "aggregator CPU"]
    rows = [[*headings, "only storing", "its CPU", "CPU ratio", "devices' CPU"]]
    flower_rows = [["Flower", "counted", "round", "handed out", "memory"]]
    is_right = True
    for size in sizes:
        runs = []
        flower_runs = []
        for repeat in range(1, repeats + 1):
            print(f"{size:,} devices, run {repeat} of {repeats}", file=sys.stderr)
            with tempfile.TemporaryDirectory() as folder:
                runs.append(measure_scale(size, Path(folder)))
            if flower_python:
                printed = subprocess.check_output([flower_python, _FLOWER_ROUND, str(size)])
                flower_runs.append(json.loads(printed))
        is_right &= all(run.counted == size and run.mean_is_right for run in runs)
        rows.append([*_round_cells(size, [vars(run) for run in runs]), *_cpu_cells(runs)])
        if flower_runs:
            flower_rows.append(_round_cells(size, flower_runs))
    print(aligned(rows), flush=True)
    if flower_python:
        print(aligned(flower_rows), flush=True)
    return is_right


def _round_cells(size: int, runs: list[dict[str, float]]) -> list[str]:
    return [
        f"{size:,}",
        f"{min(run['counted'] for run in runs):,}",
        f"{_spread([run['round_s'] for run in runs])} s",
        f"{median(run['handed_out_s'] for run in runs):.1f} s",
        f"{max(run['memory_mb'] for run in runs):,.0f} MB",
    ]


def _cpu_cells(runs: list[Scale]) -> list[str]:
    return [
        f"{median(run.aggregator_cpu_s for run in runs):.2f} s",
        f"{median(run.baseline.seconds for run in runs):.2f} s",
        f"{median(run.baseline.cpu_s for run in runs):.2f} s",
        _spread([run.aggregator_cpu_s / run.baseline.cpu_s for run in runs]),
        f"{median(run.devices_cpu_s for run in runs):.1f} s",
    ]


def _spread(values: list[float]) -> str:
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def report_sampled(devices: int, idle_s: float) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        found = measure_sampled(devices, max(devices // 10, 1), idle_s, Path(folder))
    _print_fields(found)
    return found.is_right


def _print_fields(found: object) -> None:
    rows = [
        [name.replace("_", " "), str(round(value, 3) if isinstance(value, float) else value)]
        for name, value in vars(found).items()
    ]
    print(aligned(rows), flush=True)


def report_kills(count: int, seed: int, secure: bool) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        found = measure_kills(count, Path(folder), seed, secure=secure)
    _print_fields(found)
    return not (found.lost or found.doubled or found.rounds_that_differ + found.devices_that_differ)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=__doc__)
    parser.add_argument("--devices", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--flower", type=Path, metavar="PYTHON", help="one that has Flower")
    parser.add_argument("--connected", type=int, default=0, help="devices, a tenth in each round")
    parser.add_argument("--idle", type=float, default=80, help="seconds to watch them idle")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--secure", action="store_true", help="kill during secure rounds")
    given = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # Mosquitto needs one for each device
    scaled = not given.devices or report_scale(given.devices, given.repeats, given.flower)
    sampled = not given.connected or report_sampled(given.connected, given.idle)
    survived = not given.kills or report_kills(given.kills, given.seed, given.secure)
    sys.exit(
        0 if scaled and sampled and survived else "An update was lost, doubled or wrongly averaged."
    )


if __name__ == "__main__":
    main()

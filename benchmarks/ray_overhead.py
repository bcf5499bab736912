"""What `simulate --ray` costs, against one plain process for each seed.

    python -m benchmarks.ray_overhead [--rounds N] [--steps N]

Both sides tune two seeds of two devices on two cores: as two `fedprompt simulate` processes, and
as two tasks on two Ray nodes. The model is a random ViT-S/16 at 128x64, and the crops are drawn.
A round's time leaves out the first round, which loads the model, and the last, which is scored.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from fedprompt.core.machine import cpu_name
from fedprompt.data.synthetic import draw_site
from fedprompt.trainer.backbones.checkpoints import save_backbone
from tests.support.ray_cluster import RayCluster, family
from tests.support.tiny import tiny_backbone

SEEDS = [0, 1]
VIT_S = {"width": 384, "depth": 12, "heads": 6, "mlp_width": 1536, "patch": 16, "stride": 16}
EXPERIMENT = """
data = "crops"
backbone = "vit-s.safetensors"
holdout = 0.2
rounds = {rounds}
score_every = {rounds}
seeds = {seeds}
split = {{ devices = 2 }}
runs = [{{ method = "fedbprompt", tuning = {{ steps = {steps} }} }}]
"""


@dataclass(frozen=True)
class Cost:
    """Seconds on the clock, and of CPU in every process that this one started."""

    round_s: float
    round_cpu_s: float
    whole_s: float


def measure(commands: list[list[str]], rounds: int) -> Cost:
    ends: dict[tuple[int, int], tuple[float, float]] = {}  # by seed and round

    def follow(command: list[str]) -> None:
        lines = []
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as process:
            for line in process.stderr:
                lines.append(line)
                if found := re.search(r"seed (\d+): round (\d+) of", line):
                    cpu_s = sum(family([os.getpid()]).values())
                    ends[int(found[1]), int(found[2])] = time.monotonic(), cpu_s
        if process.returncode:
            sys.exit("".join(lines))

    began = time.monotonic()
    with ThreadPoolExecutor(len(commands)) as threads:
        list(threads.map(follow, commands))
    whole_s = time.monotonic() - began

    def per_round(clock: int) -> float:
        spans = (ends[seed, rounds - 1][clock] - ends[seed, 1][clock] for seed in SEEDS)
        return fmean(spans) / (rounds - 2)

    return Cost(round_s=per_round(0), round_cpu_s=per_round(1), whole_s=whole_s)


def simulate(folder: Path, name: str, seeds: list[int], rounds: int, steps: int) -> list[str]:
    path = folder / f"{name}.toml"
    path.write_text(EXPERIMENT.format(rounds=rounds, steps=steps, seeds=seeds))
    program = [sys.executable, "-m", "fedprompt.cli.main"]
    return [*program, "simulate", str(path), "--threads", "1", "--out", str(folder / name)]


def trials_in(folder: Path) -> list[dict]:
    return json.loads((folder / "results.json").read_text())["trials"]


def main(rounds: int, steps: int) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        draw_site(folder / "crops", people=48)
        save_backbone(tiny_backbone(size=(128, 64), **VIT_S), folder / "vit-s.safetensors")
        commands = [simulate(folder, f"plain-{seed}", [seed], rounds, steps) for seed in SEEDS]
        plain = measure(commands, rounds)
        with RayCluster(hidden=folder) as cluster:
            for _ in SEEDS:
                cluster.add_node()
            command = [*cluster.prefix, *simulate(folder, "ray", SEEDS, rounds, steps), "--ray"]
            on_ray = measure([command], rounds)
        expected = [trial for seed in SEEDS for trial in trials_in(folder / f"plain-{seed}")]
        if trials_in(folder / "ray") != expected:
            sys.exit("The results on Ray differ from those of the plain processes.")
    print(f"{cpu_name()}; {rounds} rounds of {steps} steps; the results are equal")
    print(f"{'seconds':<24}{'plain':>8}{'Ray':>8}{'overhead':>10}")
    for label, field in (
        ("a round", "round_s"),
        ("CPU in a round", "round_cpu_s"),
        ("the whole command", "whole_s"),
    ):
        before, after = getattr(plain, field), getattr(on_ray, field)
        print(f"{label:<24}{before:>8.2f}{after:>8.2f}{after / before - 1:>+10.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=4, choices=range(3, 101), metavar="N")
    parser.add_argument("--steps", type=int, default=10, help="of 32 crops, on each device")
    main(**vars(parser.parse_args()))

"""`fedprompt simulate`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from fedprompt.cli import options
from fedprompt.cli.help_pages import Command
from fedprompt.cli.options import flag
from fedprompt.core.errors import FedPromptError, require_extra

_MIN_GPU_SHARE = 0.01


class SimulateCommand(Command):
    """Lets --ray stand without an address, which typer's options cannot."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        following = [*args[1:], "-"]
        words = [
            "--ray=auto"
            if word == "--ray" and (after.startswith("-") or after.lower().endswith(".toml"))
            else word
            for word, after in zip(args, following, strict=False)
        ]
        return super().parse_args(ctx, words)


def simulate(
    experiment: Annotated[Path, typer.Argument(help="A TOML file. See examples/.")],
    data: list[Path] | None = flag("DIR", "In place of the file's data."),
    backbone: str | None = flag("NAME|PATH", "In place of the file's backbone."),
    out: Path | None = flag(
        "DIR", "Results and checkpoints. Default: results/NAME, after the file."
    ),
    threads: int | None = options.THREADS,
    ray: str | None = flag(
        "[ADDRESS]",
        "Use a running Ray cluster: that of this machine, or the one at HOST:PORT. "
        "--threads is then each trial's, and 1 by default.",
    ),
    workers: int | None = flag(
        "N", "With --ray, how many trials run at once. Default: as many as fit.", min=1, max=2000
    ),
    gpu_share: float | None = flag(
        "SHARE",
        "With --ray, each trial's share of a GPU. Default: 0.5 if the cluster has any.",
        min=0,
        max=1,
    ),
    json: bool = options.JSON,
) -> None:
    """Run an experiment that compares methods, here or on a Ray cluster. Run it again to resume.

    Example: fedprompt simulate examples/small.toml --data photos
    """
    if ray is None and (workers or gpu_share is not None):
        raise FedPromptError("--workers and --gpu-share are for a cluster. Add --ray.")
    if gpu_share and not gpu_share >= _MIN_GPU_SHARE:
        raise FedPromptError(f"--gpu-share must be 0, or from {_MIN_GPU_SHARE} to 1. Change it.")
    if ray is not None:
        require_extra("ray", "--ray")
    for extra in ("cpu", "train", "simulate"):
        require_extra(extra, "Simulating")
    from fedprompt.experiments.config import read_experiment

    overrides = {key: value for key, value in (("data", data), ("backbone", backbone)) if value}
    parsed, out = read_experiment(experiment, overrides), out or Path("results", experiment.stem)
    from fedprompt.experiments.report import table
    from fedprompt.experiments.runner import run_experiment

    if ray is None:
        results = run_experiment(parsed, out, threads)
    else:
        from fedprompt.experiments.cluster import Cluster, connected

        with connected(ray.strip()):
            cluster = Cluster(threads, gpu_share, workers)
            results = run_experiment(parsed, out, run_trials=cluster.run_trials)
    if json:
        print(results.model_dump_json())
        return
    seeds = max(len(parsed.seeds_of(run)) for run in parsed.runs)
    spread = "± is the standard deviation over seeds" if seeds > 1 else "one seed"
    scored = "validation" if parsed.validation else "test"
    print(f"{parsed.title}\n{table(results)}".strip())
    print(f"In percent, on {scored} data; {spread}. CSV, JSON and curves are in {out}")

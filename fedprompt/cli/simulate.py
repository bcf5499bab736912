"""`fedprompt simulate`"""

from pathlib import Path
from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.core.errors import require_extra


def simulate(
    experiment: Annotated[Path, typer.Argument(help="A TOML file. See examples/.")],
    data: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="In place of the file's data.")
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(metavar="NAME|PATH", help="In place of the file's backbone.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Results and checkpoints. Default: results/FILE'S NAME."),
    ] = None,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Compare methods on one machine. Run it again to resume.

    Example: fedprompt simulate examples/small.toml --data photos
    """
    for extra in ("cpu", "train", "simulate"):
        require_extra(extra, "Simulating")
    from fedprompt.simulation.experiments.config import read_experiment

    overrides = {key: value for key, value in (("data", data), ("backbone", backbone)) if value}
    parsed, out = read_experiment(experiment, overrides), out or Path("results", experiment.stem)

    from fedprompt.simulation.experiments.report import table
    from fedprompt.simulation.experiments.runner import run_experiment

    results = run_experiment(parsed, out, threads)
    if json:
        print(results.model_dump_json())
        return
    seeds = max(len(parsed.seeds_of(run)) for run in parsed.runs)
    spread = "± is the standard deviation over seeds" if seeds > 1 else "one seed"
    scored = "validation" if parsed.validation else "test"
    print(f"{parsed.title}\n{table(results)}".strip())
    print(f"In percent, on {scored} data; {spread}. CSV, JSON and curves are in {out}")

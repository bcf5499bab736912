"""`fedprompt bench`"""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.core.errors import require_extra


def bench(
    bundle: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Default: ViT-B/16 at 256x128 with 50 prompts."),
    ] = None,
    batch: Annotated[int, typer.Option(min=2, max=256, metavar="N", help="Images a call.")] = 8,
    repeats: Annotated[int, typer.Option(min=1, metavar="N", help="Timings of each side.")] = 9,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Time serving and tuning against the paper's literal form in eager torch, on the CPU.

    Example: fedprompt bench --batch 32
    """
    from fedprompt.core.bundle import Bundle

    opened = Bundle.open(bundle) if bundle else None
    for extra in ("cpu", "train"):
        require_extra(extra, "The benchmark")
    from fedprompt.simulation.bench import run_bench, standard_bundle

    with tempfile.TemporaryDirectory(prefix="fedprompt-bench-") as scratch:
        opened = opened or standard_bundle(Path(scratch))
        result = run_bench(opened, batch=batch, repeats=repeats, threads=threads)
    if json:
        print_json(asdict(result))
        return
    print(
        f"{result.model}, {result.prompts} prompts, fp32, batch {batch}, {result.threads} threads\n"
        f"{'images/s':12}{'fedprompt':>10}{'literal':>10}   ratio (range of {repeats})"
    )
    for name, row in (("serving", result.serving), ("tuning step", result.tuning)):
        print(
            f"{name:12}{row.images_per_s:10.1f}{row.literal_images_per_s:10.1f}   "
            f"{row.ratio:.2f}x ({row.lowest_ratio:.2f} to {row.highest_ratio:.2f})"
        )

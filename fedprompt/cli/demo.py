"""`fedprompt demo`"""

from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.core.errors import require_extra


def demo(
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="One data set, or a folder of up to three. Default: synthetic pedestrians.",
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For the bundle, prompts, picture and logs.")
    ] = Path("demo-output"),
    backbone: Annotated[
        str | None, typer.Option(metavar="NAME|PATH", help="As for export.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="Rounds to run.")] = 3,
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="Tuning steps a round.")] = 6,
    json: options.Json = False,
) -> None:
    """Run the whole job here: export, an aggregator and three devices over MQTT, then scores.

    Example: fedprompt demo --data Market-1501
    """
    for extra in ("cpu", "serve", "train"):
        require_extra(extra, "The demo")
    from fedprompt.simulation.demo import run_demo

    result = run_demo(data=data, out=out, backbone=backbone, rounds=rounds, steps=steps)
    if json:
        print_json(asdict(result))
        return
    rows = {site: (result.before[site]["mAP"], result.after[site]["mAP"]) for site in result.before}
    if len(rows) > 1:
        rows["mean"] = fmean(row[0] for row in rows.values()), fmean(r[1] for r in rows.values())
    people = "SYNTHETIC pedestrians" if result.synthetic else "people (a sample, for speed)"
    print(f"\nmAP on held-out {people}\n{'':12}{'before':>8}{'after':>8}")
    for site, (before, after) in rows.items():
        print(f"{site:12}{before:8.1f}{after:8.1f}")
    print(
        f"\nEach device sent {result.bytes_per_round / 1e6:.2f} MB a round: "
        f"{result.bytes_per_round / result.model_bytes:.1%} of the "
        f"{result.model_bytes / 1e6:.0f} MB model.\n"
        f"The ONNX file {'is unchanged' if result.model_unchanged else 'HAS CHANGED'}.\n"
        f"Top matches: {result.picture}\n"
        f"Bundle:      {result.bundle}\n"
        f"Prompts:     {result.prompts}"
    )

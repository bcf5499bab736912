"""`fedprompt demo`"""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.options import flag
from fedprompt.core.errors import require_extra
from fedprompt.core.tables import aligned

if TYPE_CHECKING:
    from fedprompt.demo.run import DemoResult


def demo(
    data: Path | None = flag(
        "DIR", "Labelled crops to make the videos of. Default: drawn people (synthetic)."
    ),
    out: Path = flag("DIR", "For the bundle, prompts, pictures and logs.", Path("demo-output")),
    backbone: str | None = flag("NAME|PATH", "As for export."),
    rounds: int = flag("N", "Rounds to run.", 3, min=1),
    steps: int = flag("N", "Tuning steps a round.", 6, min=1),
    json: bool = options.JSON,
) -> None:
    """Run the whole job here: videos go in, ids come out, and a device learns with no labels.

    \b
    Example: fedprompt demo
    Example: fedprompt demo --data Market-1501
    """
    for extra in ("cpu", "serve", "train", "score", "simulate", "video"):
        require_extra(extra, "The demo")
    from fedprompt.demo.run import run_demo

    result = run_demo(data=data, out=out, backbone=backbone, rounds=rounds, steps=steps)
    if json:
        print_json(asdict(result))
    else:
        print_result(result)


def print_result(result: "DemoResult") -> None:
    rows = [
        [f"round {number}" if number else "untuned", f"{own.idf1:.1f}", str(own.people)]
        for number, own in enumerate(result.ids)
    ]
    people = "SYNTHETIC people" if result.synthetic else "people in COMPOSED videos"
    print(f"\nIds across cameras, of {result.ids[0].true_people} {people} on another day")
    print(aligned([["", "IDF1", "ids"], *rows]))
    if result.served_round != result.rounds:
        print(f"The device's own check kept it on round {result.served_round}.")
    bundle, prompts = shlex.quote(result.bundle), shlex.quote(result.prompts)
    print(
        f"\nThe device sent {result.bytes_per_round / 1e6:.2f} MB a round: "
        f"{result.bytes_per_round / result.model_bytes:.1%} of the "
        f"{result.model_bytes / 1e6:.0f} MB model.\n"
        f"The ONNX file {'is unchanged' if result.model_unchanged else 'HAS CHANGED'}.\n"
        f"Bundle:  {result.bundle}\n"
        f"Prompts: {result.prompts}\n"
        f"Plot:    {result.plot}\n"
        f"Video:   {result.video}\n"
        f"Events:  {result.events}\n"
        "\nNext, after `. .venv/bin/activate` if make ran this:\n"
        "  Look at these people in the console, on http://127.0.0.1:8000\n"
        f"    edge_runtime run --config {shlex.quote(result.config)} --prompts {prompts} "
        "--api 8000 --stay\n"
        "  Give ids in a video of your own\n"
        f"    edge_runtime run --bundle {bundle} --source yours.mp4 --video-out yours-ids.mp4"
    )

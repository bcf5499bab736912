"""`fedprompt demo`"""

import shlex
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.core.errors import FedPromptError, require_extra
from fedprompt.core.tables import aligned

if TYPE_CHECKING:
    from fedprompt.demo.crop_demo import DemoResult
    from fedprompt.demo.video_demo import VideoDemoResult


def demo(
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="One data set, or a folder of up to three. Default: synthetic pedestrians.",
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For the bundle, prompts, pictures and logs.")
    ] = Path("demo-output"),
    backbone: Annotated[
        str | None, typer.Option(metavar="NAME|PATH", help="As for export.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="Rounds to run.")] = 3,
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="Tuning steps a round.")] = 6,
    video: Annotated[
        bool,
        typer.Option("--video", help="One device learns from synthetic videos, with no labels."),
    ] = False,
    json: options.Json = False,
) -> None:
    """Run the whole job here: export, an aggregator and devices over MQTT, then scores.

    With --video, videos go in and ids come out. Without it, three devices tune on labelled crops.

    \b
    Example: fedprompt demo --video
    Example: fedprompt demo --data Market-1501
    """
    if video and data:
        raise FedPromptError(
            "--video films people of its own. Give only one of --video and --data."
        )
    for extra in ("cpu", "serve", "train", *(("score", "simulate", "video") if video else ())):
        require_extra(extra, "The demo")
    result: DemoResult
    if video:
        from fedprompt.demo.video_demo import run_video_demo

        result = run_video_demo(out=out, backbone=backbone, rounds=rounds, steps=steps)
        report = partial(_print_ids, result)
    else:
        from fedprompt.demo.crop_demo import run_demo

        result = run_demo(data=data, out=out, backbone=backbone, rounds=rounds, steps=steps)
        report = partial(_print_matches, result)
    if json:
        print_json(asdict(result))
    else:
        report()


def _print_ids(result: "VideoDemoResult") -> None:
    rows = [
        [f"round {number}" if number else "untuned", f"{own.idf1:.1f}", str(own.people)]
        for number, own in enumerate(result.ids)
    ]
    print(f"\nIds across cameras, of {result.ids[0].true_people} SYNTHETIC people on another day")
    print(aligned([["", "IDF1", "ids"], *rows]))
    if result.served_round != result.rounds:
        print(f"The device's own check kept it on round {result.served_round}.")
    _print_matches(result)
    bundle, prompts = shlex.quote(result.bundle), shlex.quote(result.prompts)
    print(
        f"Plot:        {result.plot}\n"
        f"Video:       {result.video}\n"
        f"Events:      {result.events}\n"
        "\nNext, after `. .venv/bin/activate` if make ran this:\n"
        "  Look at these people in the console, on http://127.0.0.1:8000\n"
        f"    edge_runtime run --config {shlex.quote(result.config)} --prompts {prompts} "
        "--api 8000 --stay\n"
        "  Give ids in a video of your own\n"
        f"    edge_runtime run --bundle {bundle} --source yours.mp4 --video-out yours-ids.mp4"
    )


def _print_matches(result: "DemoResult") -> None:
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

"""`fedprompt demo`"""

import shlex
import signal
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.options import flag
from fedprompt.core.errors import FedPromptError, require_extra
from fedprompt.core.tables import aligned

if TYPE_CHECKING:
    from fedprompt.demo.run import DemoResult, OwnResult

_NOT_PROVEN = "They kept their earlier prompts, as their own check could not prove these better.\n"


def demo(
    source: list[str] | None = flag(
        "[NAME=]SOURCE", "Your own video file or stream, in place of the shop. Repeats."
    ),
    data: Path | None = flag("DIR", "Labelled crops to make the videos of, in place of the shop."),
    out: Path = flag("DIR", "For the bundle, prompts, pictures and logs.", Path("demo-output")),
    port: int | None = flag(
        "N", "The console's port. Default: 8000, or any if that is taken.", min=1, max=65535
    ),
    backbone: str | None = flag("NAME|PATH", "As for export."),
    rounds: int = flag("N", "Rounds of learning. With --source there are none.", 1, min=1),
    steps: int = flag("N", "Tuning steps a round.", 6, min=1),
    json: bool = options.JSON,
) -> None:
    """Run a whole site here, with its console: on a synthetic shop, or on your own videos.

    In a terminal it goes on until Ctrl-C. Otherwise, and with --json, it ends by itself.

    \b
    Example: fedprompt demo
    Example: fedprompt demo --source door.mp4 --source yard.mp4
    """
    if source and data:
        raise FedPromptError("--source and --data each take the place of the shop. Give only one.")
    for extra in ("cpu", "serve", "api", "train", "score", "video"):
        require_extra(extra, "The demo")
    from fedprompt.demo.pasted import pasted_days
    from fedprompt.demo.run import Options, run_days, run_own, shop_days

    def show(result: "DemoResult | OwnResult") -> None:
        if json:
            print_json(asdict(result))
        else:
            print(describe(result), flush=True)

    # Its programs outlive a closed terminal, so they have to be stopped.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    stays = sys.stdin.isatty() and sys.stdout.isatty() and not json
    chosen = Options(out=out, backbone=backbone, port=port, stays=stays)
    if source:
        run_own(source, chosen, show)
    else:
        days = pasted_days(data) if data else shop_days()
        run_days(days, chosen, show, rounds=rounds, steps=steps)


def describe(result: "DemoResult | OwnResult") -> str:
    from fedprompt.demo.run import OwnResult

    after_make = "after `. .venv/bin/activate` if make ran this"
    if isinstance(result, OwnResult):
        return (
            f"\nPeople: {result.people}\nEvents: {result.events}\n"
            f"\nTo keep the people from run to run, {after_make}:\n"
            f"    edge_runtime run --bundle {shlex.quote(result.bundle)} --source yours.mp4 "
            "--api 8000 --stay\n"
        )
    runs = {"day 1, on the site": result.site, "day 2, untuned": result.ids[0]}
    runs |= {f"day 2, after round {n}": own for n, own in enumerate(result.ids) if n}
    rows = [
        [name, f"{own.idf1:.1f}", str(own.true_people), str(own.people)]
        for name, own in runs.items()
    ]
    people = "SYNTHETIC people" if result.synthetic else "PASTED crops"
    is_served = result.served_round == result.rounds
    return (
        f"\nIds across cameras, of {people}. IDF1 is the share of boxes with the right id.\n"
        f"{aligned([['', 'IDF1', 'people', 'ids'], *rows])}\n\n"
        f"The devices sent {result.bytes_per_round / 1e6:.2f} MB a round, and no image. "
        f"The {result.model_bytes / 1e6:.0f} MB model "
        f"{'is unchanged' if result.model_unchanged else 'HAS CHANGED'}.\n"
        + ("" if is_served else _NOT_PROVEN)
        + "So few people show how learning runs. For what it gains, see docs/results/gains.md.\n\n"
        f"Picture: {result.picture}\n"
        f"Video:   {result.video}\n"
        f"Events:  {result.events}\n"
        f"\nTo see your own video in the console, {after_make}:\n"
        "    fedprompt demo --source yours.mp4\n"
    )

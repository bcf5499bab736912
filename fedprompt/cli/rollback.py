"""`fedprompt rollback`"""

from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.core.errors import FedPromptError


def rollback(
    to: Annotated[
        str,
        typer.Option(metavar="ROUND", help="A kept round, or `bare` for the bundle as exported."),
    ],
    pause: Annotated[
        bool, typer.Option("--pause", help="Open no round until the next rollback, as with bare.")
    ] = False,
    state: options.AggregatorState = options.DEFAULT_STATE,
    json: options.Json = False,
) -> None:
    """Return every device to an earlier round, on the aggregator's machine.

    Example: fedprompt rollback --to 12 --state state/aggregator
    """
    from fedprompt.broker.monitoring.snapshot import read_snapshot
    from fedprompt.broker.storage.archive import roll_back
    from fedprompt.core.files import is_held
    from fedprompt.formats.prompts import Rollback

    typed = to.strip().lower()
    if typed == "bare":
        request = Rollback(to="bare", paused=True)
    elif typed.isdecimal() and len(typed) < 10:
        request = Rollback(to=int(typed), paused=pause)
    else:
        raise FedPromptError(f"--to {to!r} is not a round. Give its number, or bare.")
    state = state.expanduser()
    read_snapshot(state)  # which only an aggregator's folder has
    number = roll_back(state, request).header.round
    is_running = is_held(state)
    if json:
        print_json({"round": number, **request.model_dump(), "running": is_running})
        return
    restored = "the bundle as exported" if request.to == "bare" else f"round {request.to}"
    when = "now" if is_running else "once `fedprompt serve` runs"
    then = "are paused until the next rollback" if request.paused else "go on from there"
    print(f"Round {number} restores {restored}. Devices get it {when}, and rounds {then}.")
